#pragma once

#include <cuferry/detail/call/context.hpp>
#include <cuferry/detail/call/default_streams.hpp>
#include <cuferry/detail/compressed/completion.hpp>
#include <cuferry/detail/compressed/contents.hpp>
#include <cuferry/detail/compressed/window_pipeline.hpp>
#include <cuferry/detail/shapes/validate.hpp>

#include <cstddef>
#include <list>
#include <memory>
#include <utility>

CUFERRY_DETAIL_BEGIN

/// Implements `compressed_buffer`, whose comments give the contract. One thread at a time may use
/// it. Each copy makes its stream wait for the one before, so the copies end in the order of their
/// calls.
class compressed_storage {
 public:
  explicit compressed_storage(caching_pool& pool) : pool_(pool) {}

  compressed_storage(const compressed_storage&) = delete;
  compressed_storage& operator=(const compressed_storage&) = delete;

  ~compressed_storage() {  // NOLINT(bugprone-exception-escape): the driver is loaded by now
    for (pending_copy& each : pending_) each.progress.wait_for();
  }

  [[nodiscard]] std::size_t plain_bytes() const { return contents_ ? contents_->plain_bytes : 0; }

  /// Waits for the latest store.
  std::size_t stored_bytes() {
    for (pending_copy& each : pending_) {
      if (each.is_store && each.contents == contents_) each.progress.wait_for();
    }
    drop_ended();
    return plain_bytes() != 0 ? contents_->stored_bytes() : 0;
  }

  completion_ptr store(const call_options& options, const void* src, std::size_t bytes,
                       tiles::element_format format) {
    const auto make_contents = [&](bool compressed) {
      return std::make_shared<compressed_contents>(options.name, pool_, bytes, format, compressed,
                                                   history_, contents_.get());
    };
    if (bytes == 0) {
      contents_ = make_contents(false);
      return nullptr;
    }
    const memory_info range = inspect_range(options.name, "source", src, bytes);
    const call_context call(options, devices_of(range, range), true);
    check_call(call, range, access_right::read);
    drop_ended();
    const scratch_pool::lease scratch =
        load_codec(call) ? call.engine->scratch.take(options.stream) : scratch_pool::lease();
    const auto next = make_contents(scratch.data() != nullptr);
    // The earlier contents share memory with the next, so a store that fails halfway leaves none.
    contents_.reset();
    completion_ptr started = enqueue(call, direction::download, next, range, scratch);
    contents_ = next;
    home_ = call.engine->owner;
    return finish(options, std::move(started));
  }

  completion_ptr restore(const call_options& options, void* dst, std::size_t bytes) {
    drop_ended();
    if (!contents_) reject(options.name, "the compressed buffer is empty, or its store failed");
    if (bytes != plain_bytes()) {
      reject(options.name,
             text("the source has %zu bytes, but the destination holds %zu", plain_bytes(), bytes));
    }
    if (bytes == 0) return nullptr;
    if (!home_.alive()) reject(options.name, "the device was reset after the buffer was filled");
    const memory_info range = inspect_range(options.name, "destination", dst, bytes);
    const call_context call(options, devices_of(range, range), true);
    check_call(call, range, access_right::write);
    if (contents_->is_compressed() && !load_codec(call)) {
      reject(options.name,
             "restoring a compressed buffer needs the kernels for this device; include "
             "<cuferry/cuferry.cuh> in a .cu file");
    }
    const scratch_pool::lease scratch = contents_->is_compressed()
                                            ? call.engine->scratch.take(options.stream)
                                            : scratch_pool::lease();
    return finish(options, enqueue(call, direction::upload, contents_, range, scratch));
  }

 private:
  /// Keeps a copy's memory until the copy has ended, whatever becomes of its `transfer`.
  struct pending_copy {
    std::shared_ptr<engine_state> engine;  ///< It owns the event, and so is destroyed last.
    std::shared_ptr<compressed_contents> contents;
    bool is_store;
    CUevent done;  ///< The event of `progress`.
    operation progress;
  };

  static memory_info inspect_range(const char* call, const char* side, const void* data,
                                   std::size_t bytes) {
    validate_side(call, side, data, bytes);
    const memory_info range = inspect(data, bytes);
    if (side_kind(range) != memory_kind::device) {
      reject(call, text("the %s is host memory, but a compressed buffer copies only to and from "
                        "device memory",
                        side));
    }
    if (overruns_allocation(range)) reject_overrun(call, side, range);
    return range;
  }

  static void check_call(const call_context& call, const memory_info& range, access_right needed) {
    const char* const name = call.options.name;
    if (call.capturing) {
      throw error(cudaErrorStreamCaptureUnsupported, cuda_category(),
                  text("cuferry::%s: a graph can't hold a copy of a compressed buffer", name));
    }
    if (!call.kernel_reaches(range, needed)) {
      reject(name, text("a compressed buffer needs a range within one allocation that the stream's "
                        "device, number %d, owns and may access",
                        call.engine->device));
    }
  }

  /// Tells whether there are kernels. Their first load waits for the kernels that are running.
  static bool load_codec(const call_context& call) {
    call.engine->load_kernels(call.kernels);
    return call.engine->kernels.loaded(call.kernels);
  }

  /// Forgets the copies that have ended, and learns from the stores among them.
  void drop_ended() {
    for (; !pending_.empty() && pending_.front().progress.poll(); pending_.pop_front()) {
      const pending_copy& ended = pending_.front();
      if (!ended.is_store) continue;
      if (!ended.progress.failed()) ended.contents->mark_filled();
      if (ended.contents->is_filled()) {
        history_ = ended.contents->sizes();
      } else if (ended.contents == contents_) {
        contents_.reset();
      }
    }
  }

  /// If this throws, whatever it did enqueue has finished.
  completion_ptr enqueue(const call_context& call, direction way,
                         const std::shared_ptr<compressed_contents>& contents,
                         const memory_info& range, const scratch_pool::lease& scratch) {
    engine_state& engine = *call.engine;
    CUstream stream = call.options.stream;
    const default_stream_links links(call);
    const window_pipeline pipeline(call, way, *contents, pointer_to(address_of(range.data)),
                                   scratch);
    // All that can run out is allocated before anything is enqueued.
    auto result = std::make_unique<compressed_completion>(
        call.engine, stream_place{id_of(stream), engine.detached.begin_call()}, contents,
        pipeline.moves_reserved());
    if (call.options.timed) result->timer.emplace(engine.timestamps);
    event_pool::event for_buffer = engine.events.take();
    event_pool::event for_transfer = engine.events.take();
    std::list<pending_copy> added;
    added.push_back({call.engine, contents, way == direction::download, for_buffer.get(), {}});

    drain_on_failure(stream, [&] {
      if (!pending_.empty()) pipeline.follow(pending_.back().done);
      if (result->timer) result->timer->start(stream);
      pipeline.enqueue();
      if (result->timer) check(result->timer->stop(stream), "taking a timestamp");
      pipeline.mark(for_buffer);
      pipeline.mark(for_transfer);
      links.lead();
    });
    added.back().progress = {engine.owner, std::move(for_buffer)};
    pending_.splice(pending_.end(), added);
    result->progress = {engine.owner, std::move(for_transfer)};
    engine.count({contents->plain_bytes});
    return completion_ptr(result.release());
  }

  completion_ptr finish(const call_options& options, completion_ptr started) {
    if (options.mode == call_mode::async) return started;
    started->finish();
    drop_ended();
    return nullptr;
  }

  caching_pool& pool_;
  std::shared_ptr<compressed_contents> contents_;  // Null unless there is something to restore.
  context home_;                                   // The context of the latest store.
  size_history history_;
  std::list<pending_copy> pending_;
};

CUFERRY_DETAIL_END
