// The backward pass of pooling. For one bag and head, with weights a and scores e measured from the first:
//
//     grad_values = a grad_pooled
//     g           = values . grad_pooled + grad_weights
//     grad_t      = a (g - sum a g) / temperature
//     grad_scores = r (grad_t - r^2 (e - mean e) (sum grad_t e) / max(n - 1, 1)),  r = 1 / sqrt(var e + floor)
//
// or just grad_t where scores are not standardised. The sum of grad_t is 0, so the mean adds no term.
// `grad_scores` holds g until the bag's sums are known.
#include "cuda/pool/plan.cuh"

namespace mipl::cuda {
namespace {

constexpr int kRowsInFlight = 4;
// From this many values for each bag and head, a team for each piece leaves most of the GPU idle.
constexpr int64_t kValuesWorthSpreading = 1 << 14;
// Runs grow until there are about as many as a large GPU holds warps, but stay short, so that the last ends soon.
constexpr int64_t kSpreadTeams = 4096, kLongestRun = 32;

// The entries of Summary::sums.
enum Sum { kSumAG, kSumAE, kSumAGE };

// Writes grad_values, and g. Row i's g is written by the lane that Team::for_each gives row i, so that
// reading it back needs no barrier.
template <class T, int N>
__device__ void differentiate_rows(const PoolBackward& in, const Team& team, const Piece& piece, int64_t head) {
    const T* grad_pooled = static_cast<const T*>(in.grad_pooled) + (piece.bag * in.heads + head) * in.width;
    const auto weights = head_of(in.weights, in, piece, head);
    const auto g = head_of(in.grad_scores, in, piece, head);

#pragma unroll 1
    for (int first = 0; first < piece.rows; first += kRowsInFlight) {
        float a[kRowsInFlight], dots[kRowsInFlight] = {};
#pragma unroll
        for (int i = 0; i < kRowsInFlight; ++i) a[i] = weights(lesser(first + i, piece.rows - 1));
#pragma unroll 1
        for (int column = team.lane * N; column < in.width; column += team.size * N) {
            const auto values = column_of(static_cast<const T*>(in.values), in, piece, head, column);
            const auto grad_values = column_of(static_cast<T*>(in.grad_values), in, piece, head, column);
            Vector<T, N> vectors[kRowsInFlight];
#pragma unroll
            for (int i = 0; i < kRowsInFlight; ++i) {
                if (first + i < piece.rows) vectors[i] = Vector<T, N>(values.at(first + i));
            }
            float gradient[N];
            Vector<T, N>(grad_pooled + column).unpack(gradient);
#pragma unroll
            for (int i = 0; i < kRowsInFlight; ++i) {
                if (first + i < piece.rows) Vector<T, N>::pack(gradient, a[i]).store_global(grad_values.at(first + i));
                float row[N];
                vectors[i].unpack(row);
#pragma unroll
                for (int c = 0; c < N; ++c) dots[i] += row[c] * gradient[c];
            }
        }
#pragma unroll
        for (int i = 0; i < kRowsInFlight; ++i) {
            const int row = first + i;
            const float dot = team.sum(dots[i]);
            if (row < piece.rows && (row & (team.size - 1)) == team.lane) g(row) = dot;
        }
    }
    if (in.grad_weights) {
        const auto grad_weights = head_of(in.grad_weights, in, piece, head);
        team.for_each(piece.rows, [&](int row) { g(row) += grad_weights(row); });
    }
}

// The same for `run` rows a team, whichever bags they are in. No row's result depends on who computes it.
template <class T, int N>
__global__ void __launch_bounds__(kPoolThreads, kPoolBlocks)
    differentiate_runs(const PoolBackward in, const PoolPlan plan, int run) {
    const Team team(plan.lanes);
    const Assignment own = plan.assign(in);
    const int64_t end = lesser((own.task + 1) * run, in.instances);
#pragma unroll 1
    for (int64_t row = own.task * run; row < end;) {
        const Piece piece = plan.rest_of_bag(in, team, row, end);
        if (piece.rows == 0) return;
        differentiate_rows<T, N>(in, team, piece, own.head);
        row += piece.rows;
    }
}

// The passes over a piece's g and scores.
class ScoreGradients {
public:
    __device__ ScoreGradients(const PoolBackward& in, const Team& team, const Piece& piece, int64_t head)
        : team_(team),
          rows_(piece.rows),
          standardize_(in.standardize),
          origin_(first_score(in, piece, head)),
          scores_(head_of(in.scores, in, piece, head)),
          a_(head_of(in.weights, in, piece, head)),
          grad_scores_(head_of(in.grad_scores, in, piece, head)) {
        // Shifting g changes nothing in exact arithmetic. But the weights sum to 1 only within rounding, and
        // in a tiny bag of near-equal scores r would magnify that times the common part of g.
        if (standardize_ && !piece.is_long()) centre_ = sum_ag();
    }

    __device__ Summary summarize() const {
        if (!standardize_) return {{}, {sum_ag(), 0, 0}};
        const Moments moments = Moments::measure(team_, rows_, origin_, scores_);
        return {moments,
                {sum_ag(), team_.sum(rows_, [&](int row) { return a_(row) * e(moments, row); }),
                 team_.sum(rows_, [&](int row) { return a_(row) * g(row) * e(moments, row); })}};
    }

    // Turns g into grad_scores, given the summary of the whole bag.
    __device__ void finish(const Summary& bag, float temperature) const {
        const Moments& moments = bag.moments;
        const float covariance = bag.sums[kSumAGE] - bag.sums[kSumAG] * bag.sums[kSumAE];
        // A true division: in a bag of two, the terms below all but cancel.
        const float slope = covariance / (moments.squares + moments.floor() * moments.divisor());
        const float r = standardize_ ? moments.inverse_deviation() * moments.scale : 1;
        const float factor = r * fast_reciprocal(temperature);
        team_.for_each(rows_, [&](int row) {
            const float through_variance = standardize_ ? slope * (e(moments, row) - moments.mean) : 0;
            grad_scores_(row) = factor * (a_(row) * (g(row) - bag.sums[kSumAG]) - through_variance);
        });
    }

private:
    __device__ float e(const Moments& moments, int row) const { return moments.distance(scores_(row), origin_); }
    __device__ float g(int row) const { return grad_scores_(row) - centre_; }
    __device__ float sum_ag() const {
        return team_.sum(rows_, [&](int row) { return a_(row) * g(row); });
    }

    Team team_;
    int rows_;
    bool standardize_;
    float origin_, centre_ = 0;
    Strided<const float> scores_, a_;
    Strided<float> grad_scores_;
};

template <class T, int N>
__global__ void __launch_bounds__(kPoolThreads, kPoolBlocks)
    differentiate_pieces(const PoolBackward in, const PoolPlan plan, bool rows_are_done) {
    const Team team(plan.lanes);
    const Assignment own = plan.assign(in);
    plan.for_padding(in, own.task, [&](int64_t row) {
        const int64_t at = row * in.heads + own.head;
#pragma unroll 1
        for (int64_t column = team.lane * N; column < in.width; column += team.size * N) {
            Vector<T, N>().store_global(static_cast<T*>(in.grad_values) + at * in.width + column);
        }
        if (team.lane == 0) in.grad_scores[at] = 0;
    });
    const Piece piece = plan.piece_of_task(in, team, own.task);
    if (piece.rows == 0) return;

    if (!rows_are_done) differentiate_rows<T, N>(in, team, piece, own.head);
    const ScoreGradients gradients(in, team, piece, own.head);
    const Summary summary = gradients.summarize();
    if (!piece.is_long()) return gradients.finish(summary, plan.temperature_of(in));
    if (team.lane == 0) plan.summary(in, own.task, own.head) = summary;
}

__global__ void __launch_bounds__(kPoolThreads) finish_long_bags(const PoolBackward in, const PoolPlan plan) {
    const Team team(plan.lanes);
    const Assignment own = plan.assign(in);
    const Piece piece = plan.piece_of_slot(in, team, own.task);
    if (piece.count == 0) return;
    const Moments moments = plan.merge_moments(in, team, own, piece);
    const auto merged = [&](Sum which) {
        return plan.merge_sum(in, team, own, piece, [&](const Summary& part) {
            return part.sums[which] * (which == kSumAG ? 1 : moments.rescaling(part.moments));
        });
    };
    const Summary bag{moments, {merged(kSumAG), merged(kSumAE), merged(kSumAGE)}};
    ScoreGradients(in, team, piece, own.head).finish(bag, plan.temperature_of(in));
}

}  // namespace

void pool_backward(const PoolBackward& in, const PoolContext& context, cudaStream_t stream) {
    const PoolPlan plan(in, context, address_bits(in.values, in.grad_pooled, in.grad_values));
    const bool spread = in.bags > 0 && in.instances * in.width / in.bags >= kValuesWorthSpreading;
    dispatch(in.type, plan.vector, [&]<class T, int N>() {
        if (spread) {
            const int64_t even_share = round_up(divide_up(in.instances * in.heads, kSpreadTeams), kRowsInFlight);
            const int run = static_cast<int>(std::min(even_share, kLongestRun));
            launch(differentiate_runs<T, N>, plan.grid(divide_up(in.instances, run) * in.heads), stream, in, plan, run);
        }
        launch(differentiate_pieces<T, N>, plan.grid((plan.slots + in.bags) * in.heads), stream, in, plan, spread);
    });
    if (plan.may_have_long_bags(in)) launch(finish_long_bags, plan.grid(plan.slots * in.heads), stream, in, plan);
}

}  // namespace mipl::cuda
