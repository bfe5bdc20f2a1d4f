#include "report.hpp"

#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <new>
#include <system_error>
#include <tuple>
#include <utility>

#include "../settings.hpp"

namespace run {
namespace {

/// With this many copies in flight, further ones get no timestamps.
constexpr std::size_t max_pending = 4096;

/// Puts the process's id before the extension: report.json becomes report.1234.json.
std::filesystem::path path_for_this_process(std::filesystem::path path) {
  return path.replace_extension(std::to_string(::getpid()) + path.extension().string());
}

}  // namespace

report::measurement report::begin(const request& call) {
  collect(false);
  measurement taken;
  const piece first = call.piece_at(call.call, 0);
  taken.dst_ = memory_of(first.dst).kind;
  taken.src_ = memory_of(first.src).kind;
  const auto has = [&](memory_kind kind) { return taken.dst_ == kind || taken.src_ == kind; };
  if (state_of(call.stream) == stream_state::usable) {
    const bool copies_in_call =
        has(memory_kind::pageable) || (!call.is_async && has(memory_kind::pinned));
    taken.is_timed_by_host_ = copies_in_call && is_idle(call.stream);
    std::unique_lock lock(mutex_);
    if (!taken.is_timed_by_host_ && pending_.size() < max_pending) {
      lock.unlock();
      const relaxed_capture relaxed;
      driver().context_current(&taken.stamps_.context);
      driver().context_id(taken.stamps_.context, &taken.stamps_.context_id);
      taken.stamps_.start = record_event(call.stream, CU_EVENT_DEFAULT);
    }
  }
  taken.began_ = clock::now();
  return taken;
}

void report::end(measurement taken, const request& call, verdict who, bool succeeded) noexcept try {
  const double in_call = std::chrono::duration<double>(clock::now() - taken.began_).count();
  const relaxed_capture relaxed;
  // It is a list so that it can join `pending_` without an allocation or a CUDA call.
  std::list<timestamps> own;
  timestamps& stamps = own.emplace_back(std::move(taken.stamps_));
  if (succeeded && stamps.start) stamps.stop = record_event(call.stream, CU_EVENT_DEFAULT);
  for (std::size_t i = 0; succeeded && i < call.count; ++i) {
    stamps.bytes += call.piece_at(call.call, i).bytes();
  }
  stamps.kind =
      category_of(taken.dst_, taken.src_, stamps.bytes, succeeded ? who : verdict::failed);

  const std::scoped_lock lock(mutex_);
  tally& row = totals_[stamps.kind];
  ++row.calls;
  row.bytes += stamps.bytes;
  row.seconds_in_calls += in_call;
  if (succeeded && taken.is_timed_by_host_) row.add_time(stamps.bytes, in_call);
  if (stamps.stop) pending_.splice(pending_.end(), own);
} catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the call is left uncounted
}

/// Stops at the first copy that is still running, unless it `looks_at_all`.
void report::collect(bool looks_at_all) {
  for (std::list<timestamps> oldest;;) {
    std::unique_lock lock(mutex_);
    if (pending_.empty()) return;
    oldest.splice(oldest.end(), pending_, pending_.begin());
    lock.unlock();

    timestamps& stamps = oldest.front();
    const relaxed_capture relaxed;
    unsigned long long id = 0;
    float milliseconds = 0;
    if (driver().context_id(stamps.context, &id) != CUDA_SUCCESS || id != stamps.context_id) {
      // The context is gone, and has taken its events along.
      std::ignore = stamps.start.release();
      std::ignore = stamps.stop.release();
    } else if (const CUresult status =
                   driver().event_elapsed(&milliseconds, stamps.start.get(), stamps.stop.get());
               status == CUDA_SUCCESS) {
      const std::scoped_lock relock(mutex_);
      totals_.at(stamps.kind).add_time(stamps.bytes, static_cast<double>(milliseconds) / 1e3);
    } else if (status == CUDA_ERROR_NOT_READY && !looks_at_all) {
      const std::scoped_lock relock(mutex_);
      pending_.splice(pending_.begin(), oldest);
      return;
    }
    oldest.clear();
  }
}

void report::write() {
  collect(true);
  const std::scoped_lock lock(mutex_);
  if (destination_ == report_to_stderr) {
    std::fputs(as_table(totals_).c_str(), stderr);
    return;
  }
  const std::filesystem::path path = path_for_this_process(destination_);
  std::FILE* const file = std::fopen(path.c_str(), "we");
  if (file != nullptr) std::fputs(as_json(totals_).c_str(), file);
  if (file == nullptr || std::fclose(file) != 0) {
    std::fprintf(stderr, "cuferry-run: can't write the report %s: %s\n", path.c_str(),
                 std::generic_category().message(errno).c_str());
  }
}

}  // namespace run
