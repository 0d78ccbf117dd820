// A data sink for ExecuTorch's ETDumpGen that streams tensors out as they are logged, so that a
// run needs one small array rather than room for all of its tensors. C++17, with no exceptions.
//
// SPDX-License-Identifier: Apache-2.0
#ifndef TRACESINK_EXECUTORCH_H
#define TRACESINK_EXECUTORCH_H

#include <executorch/devtools/etdump/data_sinks/data_sink_base.h>
#include <executorch/devtools/etdump/etdump_flatcc.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <new>

#include "tracesink.h"

#if __has_include(<sys/stat.h>) && !defined(_WIN32)
#include <sys/stat.h>
#define TRACESINK_HAS_FILE_TARGET_ 1
#endif

namespace tracesink {

namespace internal {

inline constexpr char kTensorsName[] = "debug.bin";
inline constexpr char kDumpName[] = "trace.etdp";

// Where a sink's traces go. A trace is `begin`, any number of `write_tensor`, and then `end` or
// `abandon`. A failure along the way is kept for `end` to return.
class Target {
public:
    Target(const Target &) = delete;
    Target &operator=(const Target &) = delete;

    virtual void begin() = 0;
    virtual void write_tensor(const void *data, size_t size) = 0;
    virtual int end(const void *dump, size_t size) = 0;
    virtual void abandon() = 0;

protected:
    Target() = default;
    ~Target() = default;
};

}  // namespace internal

// Sends each trace to the daemon, as the streams debug.bin and trace.etdp.
class NetworkTarget final : public internal::Target {
public:
    explicit NetworkTarget(tracesink_client &client) : client_(client) {}

    // The tags are not copied. They are read whenever a trace begins, so they can change between
    // runs, and must outlive their use.
    void set_tags(const tracesink_tag *tags, size_t count) {
        tags_ = tags;
        tag_count_ = count;
    }

    // The rate of the dump's timestamps. With 0, none is declared.
    void set_ticks_per_second(uint64_t ticks_per_second) { ticks_per_second_ = ticks_per_second; }

private:
    void begin() override {
        tensors_ = -1;
        failure_ = tracesink_open(&client_, tags_, tag_count_);
        is_open_ = failure_ == TRACESINK_OK;
        // Declared first, because with the link down the tensors may leave no room for it.
        dump_ = declare(internal::kDumpName, "application/x-etdump", ticks_per_second_);
    }

    void write_tensor(const void *data, size_t size) override {
        if (tensors_ < 0) tensors_ = declare(internal::kTensorsName, nullptr, 0);
        if (tensors_ >= 0) tracesink_write(&client_, tensors_, data, size);
    }

    int end(const void *dump, size_t size) override {
        if (dump_ >= 0) tracesink_write(&client_, dump_, dump, size);
        if (failure_ == TRACESINK_OK) return tracesink_close(&client_);
        abandon();
        return failure_;
    }

    void abandon() override {
        if (is_open_) tracesink_abandon(&client_);
    }

    // A stream that failed is not tried again: its offsets would start in the wrong place.
    int declare(const char *name, const char *content_type, uint64_t ticks_per_second) {
        if (failure_ != TRACESINK_OK) return failure_;
        int stream = tracesink_stream(&client_, name, content_type, ticks_per_second);
        if (stream < 0) failure_ = stream;
        return stream;
    }

    tracesink_client &client_;
    const tracesink_tag *tags_ = nullptr;
    size_t tag_count_ = 0;
#if defined(__linux__) || defined(__APPLE__)
    uint64_t ticks_per_second_ = 1000000000;  // ExecuTorch's POSIX layer counts nanoseconds.
#else
    uint64_t ticks_per_second_ = 0;
#endif
    int dump_ = -1, tensors_ = -1, failure_ = TRACESINK_OK;
    bool is_open_ = false;
};

#ifdef TRACESINK_HAS_FILE_TARGET_
// Writes each trace to a new folder, `directory/run-000001` and so on, as the files debug.bin and
// trace.etdp. The folder has a hidden name until it is finished, and never replaces another.
class FileTarget final : public internal::Target {
public:
    // `directory` is made if its parent exists. It and the array must outlive the target.
    FileTarget(const char *directory, void *array, size_t array_bytes)
        : directory_(directory), array_(static_cast<char *>(array)), array_bytes_(array_bytes) {}

private:
    struct Path {
        char text[512];
    };

    void begin() override {
        Path finished, unfinished;
        struct stat ignored;
        has_folder_ = false;
        mkdir(directory_, 0777);
        while (!has_folder_) {
            ++number_;
            if (!format(finished, "", "") || !format(unfinished, ".", "")) break;
            has_folder_ = mkdir(unfinished.text, 0777) == 0;
            if (!has_folder_ && errno != EEXIST) break;
            // Looking only now is safe against another process that uses the same directory.
            if (has_folder_ && stat(finished.text, &ignored) == 0) {
                std::remove(unfinished.text);
                has_folder_ = false;
            }
        }
        is_whole_ = has_folder_;
    }

    // Nothing follows a failed write. The file is then short, but no byte is at a wrong offset.
    void write_tensor(const void *data, size_t size) override {
        if (is_whole_ && !file_) open(internal::kTensorsName);
        if (is_whole_) is_whole_ = std::fwrite(data, 1, size, file_) == size;
    }

    int end(const void *dump, size_t size) override {
        Path finished, unfinished;
        close();
        if (!has_folder_) return TRACESINK_DROPPED;
        open(internal::kDumpName);
        if (!file_ || std::fwrite(dump, 1, size, file_) != size) is_whole_ = false;
        close();
        format(finished, "", "");
        format(unfinished, ".", "");
        // A folder that lost bytes stays hidden, so that it is not pushed as a complete trace.
        return is_whole_ && std::rename(unfinished.text, finished.text) == 0 ? TRACESINK_OK
                                                                             : TRACESINK_DROPPED;
    }

    void abandon() override { close(); }

    bool format(Path &path, const char *prefix, const char *name) const {
        int size = std::snprintf(path.text, sizeof path.text, "%s/%srun-%06lu%s%s", directory_,
                                 prefix, number_, *name ? "/" : "", name);
        return size > 0 && static_cast<size_t>(size) < sizeof path.text;
    }

    void open(const char *name) {
        Path path;
        file_ = format(path, ".", name) ? std::fopen(path.text, "wb") : nullptr;
        if (file_) std::setvbuf(file_, array_, _IOFBF, array_bytes_);
        else is_whole_ = false;
    }

    void close() {
        if (file_ && std::fclose(file_) != 0) is_whole_ = false;
        file_ = nullptr;
    }

    const char *directory_;
    char *array_;
    size_t array_bytes_;
    std::FILE *file_ = nullptr;
    unsigned long number_ = 0;
    bool has_folder_ = false, is_whole_ = false;
};
#endif

// Give it to the tracer with `set_data_sink`, run the model, and call `finish`.
class StreamDataSink final : public ::executorch::etdump::DataSinkBase {
public:
    // The target is a NetworkTarget or a FileTarget, and must outlive the sink.
    explicit StreamDataSink(internal::Target &target) : target_(target) {}
    StreamDataSink(const StreamDataSink &) = delete;
    StreamDataSink &operator=(const StreamDataSink &) = delete;

    // Tensors that no `finish` followed are left as an incomplete trace.
    ~StreamDataSink() override {
        if (used_bytes_) target_.abandon();
    }

    // Never an error, which would abort the process. Dropped bytes keep their offsets.
    ::executorch::runtime::Result<size_t> write(const void *data, size_t size) override {
        size_t offset = static_cast<size_t>(used_bytes_);
        if (!size) return offset;
        if (!used_bytes_) target_.begin();
        target_.write_tensor(data, size);
        used_bytes_ += size;
        return offset;
    }

    size_t get_used_bytes() const override { return static_cast<size_t>(used_bytes_); }

    // Sends the dump, completes the trace and readies the tracer for the next run. Returns as
    // tracesink_close does, or TRACESINK_INVALID if the tracer has recorded nothing.
    int finish(::executorch::etdump::ETDumpGen &tracer) {
        ::executorch::etdump::ETDumpResult dump = tracer.get_etdump_data();
        int result = TRACESINK_INVALID;
        if (dump.buf) {
            // A static tracer that was reset counts its earlier dumps in `dump.size`.
            uint32_t size_prefix;
            std::memcpy(&size_prefix, dump.buf, sizeof size_prefix);
            size_t size = size_prefix + sizeof size_prefix;
            if (!used_bytes_) target_.begin();
            result = target_.end(dump.buf, size < dump.size ? size : dump.size);
            if (!tracer.is_static_etdump()) std::free(dump.buf);
        } else if (used_bytes_) {
            target_.abandon();
        }
        used_bytes_ = 0;
        // Left alone, the tracer would reset itself in the next run and forget its sink.
        tracer.reset();
        tracer.set_data_sink(this);
        return result;
    }

    // The same for a tracer that was constructed over `buffer`. Its `reset` frees none of the
    // buffer, and it aborts once that is full, so it is constructed again. It keeps its debug and
    // profiling levels, but not a filter.
    int finish(::executorch::etdump::ETDumpGen &tracer,
               ::executorch::runtime::Span<uint8_t> buffer) {
        int result = finish(tracer);
        auto debug_level = tracer.event_tracer_debug_level();
        auto profiling_level = tracer.event_tracer_profiling_level();
        tracer.~ETDumpGen();
        new (&tracer)::executorch::etdump::ETDumpGen(buffer);
        tracer.set_event_tracer_debug_level(debug_level);
        tracer.set_event_tracer_profiling_level(profiling_level);
        tracer.set_data_sink(this);
        return result;
    }

private:
    internal::Target &target_;
    uint64_t used_bytes_ = 0;
};

}  // namespace tracesink

#undef TRACESINK_HAS_FILE_TARGET_
#endif
