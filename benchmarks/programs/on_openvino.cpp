// On one thread and in fp32, with the bag's size fixed in the graph, and tensors that are made once.
#include <openvino/runtime/core.hpp>

#include "one_bag.h"

int main(int argc, char** argv) {
    Bag bag = read_bag(argv[2]);
    const ov::Shape shape{static_cast<size_t>(bag.rows), static_cast<size_t>(bag.width)};
    ov::Core core;
    const std::shared_ptr<ov::Model> graph = core.read_model(argv[1]);
    graph->reshape(std::map<std::string, ov::PartialShape>{{"instances", shape}});
    ov::CompiledModel model =
        core.compile_model(graph, "CPU", ov::inference_num_threads(1), ov::hint::inference_precision(ov::element::f32));

    ov::InferRequest request = model.create_infer_request();
    const ov::Shape result_shape = model.output().get_shape();
    std::vector<float> probabilities(result_shape[1]);
    float degrees = bag.rows - 1.0f;
    request.set_tensor("instances", {ov::element::f32, shape, bag.values.data()});
    request.set_tensor("degrees", {ov::element::f32, {1}, &degrees});
    request.set_output_tensor({ov::element::f32, result_shape, probabilities.data()});
    report(argc, argv, probabilities, [&] { request.infer(); });
}
