#pragma once

#include <cuferry/cuferry.h>
#include <cuferry/detail/dispatch/kept_plan.hpp>
#include <cuferry/detail/entry/arguments.hpp>
#include <cuferry/detail/entry/copies.ipp>

CUFERRY_DETAIL_BEGIN

template <>
struct handle_traits<cuferry_plan> {
  using type = kept_plan;
};

/// Runs `add(call, kept_plan&)` as the public call that adds to a plan.
template <class Add>
cuferry_status add_to_plan(cuferry_plan* handle, const Add& add) {
  const char* const call = "plan::add";
  return guarded(call, [&] { add(call, required(call, "plan", held_by(handle))); });
}

CUFERRY_DETAIL_END

CUFERRY_API_BEGIN

cuferry_status cuferry_plan_create(cuferry_plan** made) {
  using namespace cuferry::detail;
  const char* const call = "plan";
  return guarded(call, [&] { make_handle(cleared(call, "made", made)); });
}

cuferry_status cuferry_plan_add_batch(cuferry_plan* plan, const cuferry_segment* pieces,
                                      size_t count) {
  using namespace cuferry::detail;
  return add_to_plan(plan, [&](const char* call, kept_plan& kept) {
    if (count > 0) required(call, "pieces", pieces);
    kept.add(call, reinterpret_cast<const cuferry::segment*>(pieces), count);
  });
}

cuferry_status cuferry_plan_add_strided(cuferry_plan* plan, void* dst, const void* src,
                                        size_t element_bytes, const cuferry_dimension* dimensions,
                                        size_t rank) {
  using namespace cuferry::detail;
  return add_to_plan(plan, [&](const char* call, kept_plan& kept) {
    kept.add(call, read_strides(call, dst, src, element_bytes, dimensions, rank));
  });
}

cuferry_status cuferry_plan_add_rows(cuferry_plan* plan, const cuferry_rows* dst,
                                     const cuferry_rows* src, size_t count, size_t row_bytes) {
  using namespace cuferry::detail;
  return add_to_plan(plan, [&](const char* call, kept_plan& kept) {
    kept.add(read_indexed(call, dst, src, count, row_bytes));
  });
}

cuferry_status cuferry_plan_run(cuferry_plan* plan, const cuferry_options* options,
                                cuferry_transfer** started) {
  using namespace cuferry::detail;
  return start_transfer("plan_run", options, started, [&](const call_options& asked) {
    return required(asked.name, "plan", held_by(plan)).run(asked);
  });
}

void cuferry_plan_release(cuferry_plan* plan) {
  using namespace cuferry::detail;
  delete held_by(plan);
}

CUFERRY_API_END
