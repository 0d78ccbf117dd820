// Runs a model once for each line of stdin, on an input that depends on the line's number, and
// prints what `finish` returned and the trace's id.
//
//   runner MODEL network ADDRESS TIMEOUT_MS
//   runner MODEL files|static|static-reset|reference FOLDER
//
// `reference` uses ExecuTorch's own FileDataSink. The line "skip" calls `finish` with no run,
// "pause" waits for another line between the two, and "quit" runs and exits with no `finish`.
#include <executorch/devtools/etdump/data_sinks/file_data_sink.h>
#include <executorch/extension/module/module.h>
#include <executorch/extension/tensor/tensor.h>

#include <csignal>

#include "tracesink_executorch.h"
#include "tracesink_posix.h"

using executorch::etdump::ETDumpGen;
using executorch::etdump::FileDataSink;
using executorch::extension::Module;

static uint8_t array[4096];
static uint8_t dump_buffer[400 * 1024];

static void run(Module &module, int number) {
    auto meta = module.method_meta("forward")->input_tensor_meta(0);
    auto input = executorch::extension::full({meta->sizes().begin(), meta->sizes().end()},
                                             number / 16.0 - 3, meta->scalar_type());
    if (!module.forward(input).ok()) std::abort();
}

static void run_reference(Module &module, ETDumpGen &tracer, int number, std::string folder) {
    folder += "/" + std::to_string(number);
    mkdir(folder.c_str(), 0777);
    auto sink = FileDataSink::create((folder + "/debug.bin").c_str());
    tracer.set_data_sink(&sink.get());
    run(module, number);
    auto dump = tracer.get_etdump_data();
    std::FILE *file = std::fopen((folder + "/trace.etdp").c_str(), "wb");
    std::fwrite(dump.buf, 1, dump.size, file);
    std::fclose(file);
    std::free(dump.buf);
    tracer.reset();
}

int main(int, char **argv) {
    const std::string mode = argv[2];
    std::signal(SIGXFSZ, SIG_IGN);  // A limit on file size then stands in for a full disk.
    tracesink_posix posix;
    tracesink_link link;
    tracesink_client client;
    tracesink_posix_init(&posix, &link, argv[3]);
    tracesink_init(&client, &link, array, sizeof array, "runner", nullptr);
    if (mode == "network") tracesink_set_timeout(&client, std::atoi(argv[4]));

    char run_tag[16];
    const tracesink_tag tags[] = {{"run", run_tag}};
    tracesink::NetworkTarget network(client);
    network.set_tags(tags, 1);
    tracesink::FileTarget files(argv[3], array, sizeof array);
    auto sink = mode == "network" ? std::make_unique<tracesink::StreamDataSink>(network)
                                  : std::make_unique<tracesink::StreamDataSink>(files);

    executorch::runtime::Span<uint8_t> buffer(dump_buffer, sizeof dump_buffer);
    Module module(argv[1], Module::LoadMode::Mmap,
                  mode.find("static") == 0 ? std::make_unique<ETDumpGen>(buffer)
                                           : std::make_unique<ETDumpGen>());
    auto &tracer = *static_cast<ETDumpGen *>(module.event_tracer());
    tracer.set_event_tracer_debug_level(
        executorch::runtime::EventTracerDebugLogLevel::kIntermediateOutputs);
    tracer.set_data_sink(sink.get());

    char line[16];
    for (int number = 0; std::fgets(line, sizeof line, stdin); number++) {
        std::snprintf(run_tag, sizeof run_tag, "%d", number);
        if (mode == "reference") {
            run_reference(module, tracer, number, argv[3]);
            continue;
        }
        if (std::strcmp(line, "skip\n")) run(module, number);
        if (!std::strcmp(line, "quit\n")) break;
        if (!std::strcmp(line, "pause\n")) {
            std::puts("paused");
            std::fflush(stdout);
            if (!std::fgets(line, sizeof line, stdin)) break;
        }
        int result = mode == "static" ? sink->finish(tracer, buffer) : sink->finish(tracer);
        tracesink_status status;
        tracesink_get_status(&client, &status);
        std::printf("%d %s\n", result, status.trace_id);
        std::fflush(stdout);
    }
    sink.reset();
    tracesink_posix_close(&posix);
}
