#pragma once

#include <cuferry/copy.hpp>
#include <cuferry/memcpy_batch.hpp>
#include <cuferry/policy.hpp>
#include <cuferry/status.hpp>
#include <cuferry/transfer.hpp>

#include <cstddef>
#include <initializer_list>
#include <iterator>
#include <memory>

CUFERRY_DETAIL_BEGIN

/// Takes the place of a `blocking_call`, and adds the copy to a plan instead of doing it.
struct adding_call {
  void operator()(decltype(&cuferry_copy), void* dst, const void* src, std::size_t bytes) const {
    throw_on_error(cuferry_plan_add_strided(handle, dst, src, bytes, nullptr, 0));
  }

  template <class... Arguments>
  void operator()(decltype(&cuferry_copy_strided), Arguments... arguments) const {
    throw_on_error(cuferry_plan_add_strided(handle, arguments...));
  }

  template <class... Arguments>
  void operator()(decltype(&cuferry_copy_rows), Arguments... arguments) const {
    throw_on_error(cuferry_plan_add_rows(handle, arguments...));
  }

  const char* name;
  cuferry_plan* handle;
};

CUFERRY_DETAIL_END

CUFERRY_NAMESPACE_BEGIN

/// Copies that are sorted out once, and then run many times as one transfer. Move-only, and for one
/// thread at a time. A new or moved-from plan is empty.
///
/// A plan refers to the memory of its copies, which must stay allocated, and stay pinned or not,
/// for as long as the plan may run. Its copies run in no particular order, so none may write what
/// another reads or writes.
class plan {
 public:
  /// Adds whatever `copy` takes. Indices on the host are read now, and those on the device at each
  /// run.
  /// @throws error for the bad input that `copy` rejects, and then leaves the plan as it was.
  template <class Src, class Dst>
  CUFERRY_PER_BINARY void add(Src&& src, Dst&& dst) {
    detail::require_lasting<Src, Dst>();
    detail::copy_typed(detail::adding_call{"plan::add", handle()}, src, dst);
  }

  /// Adds whatever `memcpy_batch` takes. The list itself is free again on return.
  template <class Segments = std::initializer_list<segment>>
  CUFERRY_PER_BINARY void add(const Segments& pieces) {
    throw_on_error(
        cuferry_plan_add_batch(handle(), detail::to_c(std::data(pieces)), std::size(pieces)));
  }

  /// Does all the copies after earlier work on the stream, and returns when they have arrived.
  /// @throws error if the plan has device memory but none on the stream's device, and as `memcpy`
  ///         does.
  CUFERRY_PER_BINARY void run(const policy& how = {}) {
    detail::blocking_call{"plan::run", how}(cuferry_plan_run, handle());
  }

  /// `run` in stream order, as `memcpy_async` is. The plan may change or go before the transfer
  /// ends.
  [[nodiscard]] CUFERRY_PER_BINARY transfer run_async(const policy& how) {
    return detail::async_call{"plan::run_async", how}(cuferry_plan_run, handle());
  }

 private:
  CUFERRY_PER_BINARY cuferry_plan* handle() {
    if (!handle_) {
      cuferry_plan* made = nullptr;
      throw_on_error(cuferry_plan_create(&made));
      handle_ = {made, cuferry_plan_release};
    }
    return handle_.get();
  }

  std::unique_ptr<cuferry_plan, void (*)(cuferry_plan*)> handle_{nullptr, nullptr};
};

CUFERRY_NAMESPACE_END
