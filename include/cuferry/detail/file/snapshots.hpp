#pragma once

// The caller's part in an asynchronous save: it enqueues the snapshots, within the engine's budget.

#include <cuferry/detail/dispatch/submit.hpp>
#include <cuferry/detail/file/async_save.hpp>
#include <cuferry/detail/file/blocking.hpp>
#include <cuferry/detail/file/layout.hpp>
#include <cuferry/detail/file/windows.hpp>
#include <cuferry/detail/shapes/host_pieces.hpp>

#include <algorithm>
#include <cstddef>
#include <list>
#include <memory>
#include <utility>
#include <vector>

CUFERRY_DETAIL_BEGIN

/// Maps the memory for `taken`, and enqueues the copies into it.
inline void take_snapshot(call_context& call, const file_layout& layout, const window* windows,
                          const window_group& plan, snapshot& taken) {
  taken.pages = warm_pages::take(plan.bytes, false);
  std::vector<segment> from_device;
  std::vector<segment> from_host;
  for (std::size_t i = 0; i < plan.starts.size(); ++i) {
    std::byte* const buffer = taken.pages.get() + plan.starts[i];
    layout.clear_gaps(windows[i], buffer);
    taken.windows.push_back({windows[i], buffer});
    layout.list(windows[i], buffer, direction::download, false, from_device);
    layout.list(windows[i], buffer, direction::download, true, from_host);
  }
  if (!from_host.empty()) taken.copies[0] = plan_and_run<host_pieces_shape>(call, from_host);
  if (from_device.empty()) return;
  taken.copies[1] =
      run_batch(call, from_device.data(), from_device.size(), {claim::host, claim::none});
}

inline completion_ptr start_save(const call_options& options, const file_ref& name,
                                 const file_layout& layout, const file_options& settings) {
  if (settings.progress) reject(options.name, "only the blocking calls report progress");
  call_context call(options, layout.devices, true);
  if (call.capturing) call.refuse_capture();
  byte_budget& budget = call.engine->host->file_buffers;
  auto save =
      std::make_unique<async_save>(call.engine, label_of(options.name, name), name,
                                   request_for(layout, settings, call_mode::async), options.timed);

  const std::size_t most = std::min(budget.limit / 4, tuning::max_snapshot);
  const std::size_t window_size = std::min(floor_power_of_two(most), tuning::max_write_slot);
  const auto windows = plan_windows(layout.entries, window_size, save->bridged_gap());
  for (std::size_t next = 0; next < windows.size();) {
    window_group plan(windows, next, most);
    std::list<snapshot> taken(1);
    const std::size_t unwritten = save->unwritten();
    taken.front().share = budget.try_take(round_up(plan.bytes, page_size()));
    const bool overdrawn = !taken.front().share;
    if (overdrawn && unwritten > 0) {
      save->wait_for_disk(unwritten - 1);
      continue;
    }
    // If the budget is still short here, other saves hold all of it. Their streams may be held up,
    // so waiting for them is not safe. This save takes a small snapshot beyond the budget instead,
    // and the caller waits until that snapshot is written.
    if (overdrawn) plan = window_group(windows, next, std::min(most, tuning::max_overdraft));
    take_snapshot(call, layout, &windows[next], plan, taken.front());
    save->add(std::move(taken));
    next += plan.starts.size();
    if (overdrawn) save->wait_for_disk(0);
  }
  save->close();
  return completion_ptr(save.release());
}

CUFERRY_DETAIL_END
