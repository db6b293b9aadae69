// The forward pass of pooling. Short bags need only `pool_pieces`; the kernels around it serve long ones,
// whose weights depend on the variance of all their scores.
#include "cuda/pool/plan.cuh"

namespace mipl::cuda {
namespace {

constexpr int kRowsInFlight = 8;
constexpr int kPartialsInFlight = 16;

__global__ void __launch_bounds__(kPoolThreads) measure_pieces(const PoolForward in, const PoolPlan plan) {
    const Team team(plan.lanes);
    const Assignment own = plan.assign(in);
    const Piece piece = plan.piece_of_slot(in, team, own.task);
    if (piece.count == 0) return;
    const auto scores = head_of(in.scores, in, piece, own.head);
    const Moments moments = Moments::measure(team, piece.rows, first_score(in, piece, own.head), scores);
    if (team.lane == 0) plan.summary(in, own.task, own.head).moments = moments;
}

// sum += weight(row) * the vector at values.at(row), over [0, rows). Summing each batch apart keeps
// the chain of roundings short.
template <class T, int N, class Weight>
__device__ void add_rows(float (&sum)[N], Strided<const T> values, int rows, Weight weight) {
#pragma unroll 1
    for (int first = 0; first < rows; first += kRowsInFlight) {
        Vector<T, N> vectors[kRowsInFlight];
        float weights[kRowsInFlight];
#pragma unroll
        for (int i = 0; i < kRowsInFlight; ++i) {
            if (first + i < rows) vectors[i] = Vector<T, N>(values.at(first + i));
        }
#pragma unroll
        for (int i = 0; i < kRowsInFlight; ++i) {
            // Reading the last row again, where a branch would do, lets these loads overlap too.
            weights[i] = weight(lesser(first + i, rows - 1));
        }
        float batch[N] = {};
#pragma unroll
        for (int i = 0; i < kRowsInFlight; ++i) {
            float row[N];
            vectors[i].unpack(row);
#pragma unroll
            for (int c = 0; c < N; ++c) batch[c] += weights[i] * row[c];
        }
#pragma unroll
        for (int c = 0; c < N; ++c) sum[c] += batch[c];
    }
}

// Starts the first batch of rows on its way to the cache while the weights are worked out. For a tiny bag,
// that is all of them. Eight lanes share a cache line, so each asks for that line of a different row.
template <class T, int N>
__device__ void prefetch_rows(const Team& team, Strided<const T> values, int rows) {
    const int row = team.lane % kRowsInFlight;
    if (N > 1 && row < rows) prefetch(values.at(row));
}

// Each lane owns N columns. A long bag's weights and partial sums are left unnormalised.
template <class T, int N>
__global__ void __launch_bounds__(kPoolThreads, kPoolBlocks)
    pool_pieces(const PoolForward in, const PoolPlan plan, int64_t slabs) {
    const Team team(plan.lanes);
    const Assignment own = plan.assign(in, slabs);
    if (own.slab == 0 && team.lane == 0) {
        plan.for_padding(in, own.task, [&](int64_t row) { in.weights[row * in.heads + own.head] = 0; });
    }
    const Piece piece = plan.piece_of_task(in, team, own.task);
    if (piece.count == 0) return;

    const int64_t column = (own.slab * team.size + team.lane) * N;
    float sum[N] = {};
    if (piece.rows > 0) {
        const auto values = column_of(static_cast<const T*>(in.values), in, piece, own.head, column);
        if (column < in.width) prefetch_rows<T, N>(team, values, piece.rows);
        const auto scores = head_of(in.scores, in, piece, own.head);
        const Moments moments = piece.is_long() ? plan.merge_moments(in, team, own, piece)
                                                : Moments::measure(team, piece.rows, scores(0), scores);
        const Exponential exponential(moments, in.standardize, plan.temperature_of(in));
        const float total = team.sum(piece.rows, [&](int row) { return exponential(scores(row)); });
        const float normalizer = piece.is_long() ? 1 : fast_reciprocal(total);
        const auto weight = [&](int row) { return exponential(scores(row)) * normalizer; };
        if (own.slab == 0) {
            const auto weights = head_of(in.weights, in, piece, own.head);
            team.for_each(piece.rows, [&](int row) { weights(row) = weight(row); });
            if (piece.is_long() && team.lane == 0) plan.summary(in, own.task, own.head).sums[0] = total;
        }
        if (column < in.width) add_rows(sum, values, piece.rows, weight);
    }
    if (column >= in.width) return;
    if (piece.is_long()) {
        float* partial = plan.partial_sum(in, own.task, own.head) + column;
        constexpr int kRun = N == 1 ? 1 : kWidest<float>;
#pragma unroll
        for (int c = 0; c < N; c += kRun) Vector<float, kRun>::pack(sum + c).store_global(partial + c);
    } else {
        T* pooled = static_cast<T*>(in.pooled) + (piece.bag * in.heads + own.head) * in.width;
        Vector<T, N>::pack(sum).store_global(pooled + column);
    }
}

// Each piece of a long bag normalises its own weights, and merges its share of the columns.
template <class T>
__global__ void __launch_bounds__(kPoolThreads, kPoolBlocks) merge_pieces(const PoolForward in, const PoolPlan plan) {
    const Team team(plan.lanes);
    const Assignment own = plan.assign(in);
    const Piece piece = plan.piece_of_slot(in, team, own.task);
    if (piece.count == 0) return;
    const float total = plan.merge_sum(in, team, own, piece, [](const Summary& part) { return part.sums[0]; });
    const float normalizer = fast_reciprocal(total);
    const auto weights = head_of(in.weights, in, piece, own.head);
    team.for_each(piece.rows, [&](int row) { weights(row) *= normalizer; });

    T* pooled = static_cast<T*>(in.pooled) + (piece.bag * in.heads + own.head) * in.width;
    for (int64_t column = piece.index * team.size + team.lane; column < in.width; column += piece.count * team.size) {
        const Strided partials(plan.partial_sum(in, own.task - piece.index, own.head) + column, in.heads * in.width);
        float sum = 0;
#pragma unroll 1
        for (int first = 0; first < piece.count; first += kPartialsInFlight) {
            float batch = 0;
#pragma unroll
            for (int i = 0; i < kPartialsInFlight; ++i) {
                batch += first + i < piece.count ? partials(first + i) : 0;
            }
            sum += batch;
        }
        pooled[column] = static_cast<T>(sum * normalizer);
    }
}

}  // namespace

void check_device(int device) {
    const DeviceScope scope(device);
    cudaFuncAttributes attributes;
    check(cudaFuncGetAttributes(&attributes, measure_pieces));
}

size_t pool_workspace_bytes(int64_t instances, int64_t heads, int64_t width) {
    const int64_t piece_rows = PoolPlan::piece_rows_for(width);
    if (instances < 2 * piece_rows) return 0;
    return divide_up(instances, piece_rows) * heads * (sizeof(Summary) + width * sizeof(float));
}

void pool_forward(const PoolForward& in, const PoolContext& context, cudaStream_t stream) {
    const PoolPlan plan(in, context, address_bits(in.values, in.pooled));
    const int64_t slabs = std::max<int64_t>(1, divide_up(in.width, plan.lanes * plan.vector));
    const Grid long_bags = plan.grid(plan.may_have_long_bags(in) ? plan.slots * in.heads : 0);
    dispatch(in.type, plan.vector, [&]<class T, int N>() {
        launch(measure_pieces, long_bags, stream, in, plan);
        launch(pool_pieces<T, N>, plan.grid((plan.slots + in.bags) * in.heads * slabs), stream, in, plan, slabs);
        launch(merge_pieces<T>, long_bags, stream, in, plan);
    });
}

}  // namespace mipl::cuda
