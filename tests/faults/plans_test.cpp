#include <cuferry/detail/dispatch/submit.hpp>

#include "engine_state.hpp"
#include "testing.hpp"

using namespace cuferry::detail;

TEST_CASE("a plan outlives its call and its list of pieces, and runs again on another stream") {
  const support::buffer host(GENERATE(memory::pageable, memory::pinned), 512_KiB);
  const support::buffer device(memory::device, host.size());
  const auto engine = test_engine();
  call_options options{"test", call_mode::async, CU_STREAM_LEGACY, state_of(engine).get()};
  plan kept;
  {
    const call_context planning(options, {}, false);
    const std::size_t half = host.size() / 2;
    kept = make_plan<contiguous_shape>(planning, inspect(device.data(), half),
                                       inspect(host.data(), half));
    std::vector<cuferry::segment> pieces;
    for (std::size_t at = host.size() - 256; at >= half; at -= 256) {
      pieces.push_back({device.data() + at, host.data() + at, 256});
    }
    batch_sorter sorter(planning, pieces.data(), pieces.size(), {claim::none, claim::none});
    for (auto& each : sorter.sort(0, pieces.size())) kept.shapes.push_back(std::move(each));
  }

  for (const std::uint64_t key : {1U, 2U}) {
    held_stream held;
    options.stream = held.get();
    call_context running(options, {}, false);
    const completion_ptr upload =
        run_plans(running, [&](plan_runner& runner) { runner.run(kept); });
    fill_pattern(host, key);
    held.release();
    CHECK(upload->finish().bytes == host.size());
    CHECK(holds_pattern(contents(device), key));
  }
}

TEST_CASE("a save of host memory waits for its stream, but takes no staging memory") {
  const scratch_directory directory;
  std::vector<std::byte> host(8_MiB);
  const auto engine = test_engine();
  held_stream held;
  auto save = cuferry::write_file_async(directory / "saved", host.data(), host.size(),
                                        cuferry::on(held).with(engine));
  fill_pattern(host, 1);
  held.release();
  CHECK_FALSE(save.report().staged);
  CHECK(holds_pattern(file_contents(directory / "saved"), 1));
  CHECK(engine.stats().staged_copies == 0);
  CHECK(engine.stats().pinned_bytes < 1_MiB);
}
