#pragma once

#include <cuferry/cuferry.h>
#include <cuferry/detail/dispatch/completion.hpp>
#include <cuferry/detail/entry/arguments.hpp>

#include <limits>
#include <utility>

CUFERRY_DETAIL_BEGIN

/// Null for a null handle. In a forked child, the transfer is its parent's.
inline completion* usable_completion(cuferry_transfer* transfer) {
  if (transfer != nullptr) process::refuse_forked_child(held_by(transfer)->engine->phase());
  return held_by(transfer);
}

inline cuferry_report to_c(const transfer_report& report) {
  return {report.bytes, report.time.measured() ? report.time.count() : -1.0,
          static_cast<int>(report.via), report.staged ? 1 : 0, static_cast<int>(report.fell_back)};
}

CUFERRY_DETAIL_END

CUFERRY_API_BEGIN

const char* cuferry_last_error() {
  using namespace cuferry::detail;
  return last_error_text().data();
}

int cuferry_version() { return CUFERRY_VERSION; }

cuferry_status cuferry_transfer_wait(cuferry_transfer** transfer) {
  using namespace cuferry::detail;
  return cuferry_transfer_wait_for(transfer, completion::seconds::max().count(), nullptr, 0);
}

cuferry_status cuferry_transfer_wait_for(cuferry_transfer** transfer, double seconds,
                                         cuferry_report* report, size_t report_size) {
  using namespace cuferry::detail;
  const char* const call = "transfer::wait";
  return guarded(call, [&] {
    if (__builtin_isnan(seconds)) reject(call, "the time limit is not a number");
    cuferry::transfer_report outcome;
    if (completion* const pending = usable_completion(required(call, "transfer", transfer))) {
      const trace_range range("%s", "wait");
      const auto limit = std::min(completion::seconds(seconds), completion::seconds::max());
      if (!pending->wait_for(limit)) return;
      *transfer = nullptr;
      outcome = completion_ptr(pending)->finish();
    }
    if (report != nullptr) fill_struct(call, report, report_size, to_c(outcome));
  });
}

cuferry_status cuferry_transfer_ready(cuferry_transfer* transfer, int* ready) {
  using namespace cuferry::detail;
  const char* const call = "transfer::ready";
  return guarded(call, [&] {
    completion* const pending = usable_completion(transfer);
    required(call, "ready", ready) = pending == nullptr || pending->wait_for({}) ? 1 : 0;
  });
}

cuferry_status cuferry_transfer_detach(cuferry_transfer** transfer) {
  using namespace cuferry::detail;
  const char* const call = "transfer::detach";
  return guarded(call, [&] {
    if (completion* const pending = usable_completion(required(call, "transfer", transfer))) {
      pending->detach();
      cuferry_transfer_release(std::exchange(*transfer, nullptr));
    }
  });
}

void cuferry_transfer_release(cuferry_transfer* transfer) {
  using namespace cuferry::detail;
  const completion_ptr ending(held_by(transfer));
}

CUFERRY_API_END
