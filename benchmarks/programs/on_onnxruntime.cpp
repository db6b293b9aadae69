// On one thread, with the bag's size fixed in the graph, and tensors that are made once.
#include <onnxruntime_cxx_api.h>

#include "one_bag.h"

int main(int argc, char** argv) {
    Bag bag = read_bag(argv[2]);
    Ort::Env environment(ORT_LOGGING_LEVEL_ERROR);
    environment.DisableTelemetryEvents();
    Ort::SessionOptions options;
    options.SetIntraOpNumThreads(1);
    Ort::ThrowOnError(Ort::GetApi().AddFreeDimensionOverrideByName(options, "N", bag.rows));
    Ort::Session session(environment, argv[1], options);

    const Ort::MemoryInfo memory = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
    const auto tensor = [&](std::vector<float>& values, std::vector<int64_t> shape) {
        return Ort::Value::CreateTensor(memory, values.data(), values.size(), shape.data(), shape.size());
    };
    const std::vector<int64_t> shape = session.GetOutputTypeInfo(0).GetTensorTypeAndShapeInfo().GetShape();
    std::vector<float> degrees{bag.rows - 1.0f}, probabilities(shape[1]);
    const Ort::Value inputs[] = {tensor(bag.values, {bag.rows, bag.width}), tensor(degrees, {1})};
    Ort::Value output = tensor(probabilities, shape);

    const char *input_names[] = {"instances", "degrees"}, *output_name = "probabilities";
    const Ort::RunOptions run_options;
    report(argc, argv, probabilities, [&] { session.Run(run_options, input_names, inputs, 2, &output_name, &output, 1); });
}
