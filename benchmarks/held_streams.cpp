// How many small async copies of pageable memory can wait behind held streams before a call blocks.

#include <cuferry/memcpy.hpp>

#include <deque>
#include <string>

#include "copies.hpp"
#include "support/pattern.hpp"
#include "support/streams.hpp"

namespace bench {
namespace {

using namespace support;

constexpr std::size_t piece = 4_KiB;

/// A call that blocks returns when the first stream's hold runs out.
constexpr auto hold_limit = 500ms;

/// Enqueues that many pieces on each of several new held streams, and lets them all complete.
/// Returns how many calls returned while the streams were held.
std::size_t copy_behind_holds(std::byte* dst, const std::byte* src, std::size_t pieces_each,
                              std::size_t stream_count) {
  // Making a stream can wait for the device, so none is held before all are there.
  const std::deque<stream> streams(stream_count);
  std::deque<hold> holds;
  for (const stream& one : streams) holds.emplace_back(one.get(), hold_limit);
  std::size_t accepted = 0;
  for (const stream& one : streams) {
    for (std::size_t i = 0; i < pieces_each; ++i, dst += piece, src += piece) {
      cuferry::memcpy_async(dst, src, piece, one.get()).detach();
      if (holds.front().holding()) ++accepted;
    }
  }
  for (hold& one : holds) one.release();
  for (const stream& one : streams) cuda_try(cudaStreamSynchronize(one.get()));
  return accepted;
}

void add(const std::string& name, way towards, std::size_t pieces_each, std::size_t streams,
         const target& goal) {
  add_case("held/" + name + "/" + name_of(towards), 1, [=](benchmark::State& state) {
    std::size_t accepted = 0;
    const rotating_copy copy{towards, streams * pieces_each * piece};
    const contender ours =
        copy.by([&](std::byte* dst, const std::byte* src, std::size_t, cudaMemcpyKind) {
          accepted = copy_behind_holds(dst, src, pieces_each, streams);
        });
    race(state, {[&] { return seconds_of([&] { copy.verify(ours); }); }}, false);
    score(state, "accepted", static_cast<double>(accepted), goal);
  });
}

}  // namespace

void add_held_stream_cases() {
  for (const way towards : {way::up, way::down}) {
    add("1_stream", towards, 1000, 1, at_least(300, 900));
    add("100_streams", towards, 1, 100, at_least(100));
  }
}

}  // namespace bench
