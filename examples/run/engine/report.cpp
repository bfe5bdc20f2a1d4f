#include "report.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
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

/// Creates a file that no other process has, also if several hosts or containers share the folder:
/// report.json becomes report.HOST.PID.json. Null if that fails.
std::FILE* create_own_file(const std::filesystem::path& given) {
  std::array<char, HOST_NAME_MAX + 1> host{};
  ::gethostname(host.data(), host.size() - 1);
  for (int attempt = 1;; ++attempt) {
    std::string own = '.' + std::string(host.data()) + '.' + std::to_string(::getpid());
    if (attempt > 1) own += '-' + std::to_string(attempt);
    const auto path = given.parent_path() / (given.stem() += own + given.extension().string());
    std::FILE* const file = std::fopen(path.c_str(), "wxe");
    if (file != nullptr || errno != EEXIST) return file;
  }
}

}  // namespace

report::measurement report::begin(const request& call) {
  if (takes_timestamps_) collect(false);
  measurement taken;
  category& kind = taken.stamps_.kind;
  std::tie(kind.way, kind.memory) = classify(call);
  // The driver may do any of a batch's copies after its call.
  const bool is_batch = call.piece_at(call.call, 0).order != access_order::usual;
  taken.copies_in_call_ = kind.memory == memory_kind::pageable
                              ? !is_batch
                              : kind.memory == memory_kind::pinned && !call.is_async;
  if (state_of(call.stream) == stream_state::usable) {
    taken.is_timed_by_host_ = taken.copies_in_call_ && is_idle(call.stream);
    std::unique_lock lock(mutex_);
    if (!taken.is_timed_by_host_ && takes_timestamps_ && pending_.size() < max_pending) {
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
  stamps.kind.least_bytes = least_bytes_for(stamps.bytes);
  stamps.kind.who = succeeded ? who : verdict::failed;
  // The driver only buffers a small async upload, and sends it later.
  const bool is_buffered = call.is_async && stamps.kind.way == direction::upload;
  if (taken.copies_in_call_ && !is_buffered) stamps.most_seconds = in_call;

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
      const double seconds = static_cast<double>(milliseconds) / 1e3;
      totals_.at(stamps.kind).add_time(stamps.bytes, std::min(seconds, stamps.most_seconds));
    } else if (status == CUDA_ERROR_NOT_READY && !looks_at_all) {
      const std::scoped_lock relock(mutex_);
      pending_.splice(pending_.begin(), oldest);
      return;
    }
    oldest.clear();
  }
}

void report::stop_timestamps() {
  takes_timestamps_ = false;
  collect(true);
}

void report::write() {
  const std::scoped_lock lock(mutex_);
  if (destination_ == report_to_stderr) {
    std::fputs(as_table(totals_).c_str(), stderr);
    return;
  }
  std::FILE* const file = create_own_file(destination_);
  if (file != nullptr) std::fputs(as_json(totals_).c_str(), file);
  if (file == nullptr || std::fclose(file) != 0) {
    std::fprintf(stderr, "cuferry-run: can't write the report %s: %s\n", destination_.c_str(),
                 std::generic_category().message(errno).c_str());
  }
}

}  // namespace run
