#include <cuferry/cuferry.h>

#include <cuda/std/span>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <cstring>
#include <list>
#include <memory>
#include <random>
#include <utility>
#include <vector>

#include "support/tensors.hpp"
#include "testing.hpp"

namespace {

namespace tiles = cuferry::detail::tiles;

/// Device memory for as many elements as `values` has.
template <class T>
class device_tensor {
 public:
  /// It holds other bytes than `values`.
  static device_tensor sized_for(const std::vector<T>& values) {
    return device_tensor(device_pattern(1, values.size() * sizeof(T)));
  }

  explicit device_tensor(const std::vector<T>& values)
      : memory_(memory::device, values.size() * sizeof(T)) {
    cuferry::memcpy(data(), values.data(), memory_.size());
  }

  [[nodiscard]] T* data() const { return reinterpret_cast<T*>(memory_.data()); }
  [[nodiscard]] std::size_t size() const { return memory_.size() / sizeof(T); }

  [[nodiscard]] bool holds(const std::vector<T>& values) const {
    return std::memcmp(contents(memory_).data(), values.data(), memory_.size()) == 0;
  }

 private:
  explicit device_tensor(buffer given) : memory_(std::move(given)) {}

  buffer memory_;
};

template <class T>
bool restores(const cuferry::compressed_buffer<T>& stored, const std::vector<T>& values,
              const cuferry::policy& how = {}) {
  const auto back = device_tensor<T>::sized_for(values);
  cuferry::copy(stored, back, how);
  return back.holds(values);
}

template <class T>
double stored_share(const std::vector<T>& values) {
  cuferry::compressed_buffer<T> stored;
  cuferry::copy(device_tensor(values), stored);
  CHECK(stored.size() == values.size());
  CHECK(restores(stored, values));
  return static_cast<double>(stored.stored_bytes()) /
         static_cast<double>(values.size() * sizeof(T));
}

/// Appends a tile whose planes are constant, narrow or random, with any share of escapes and zeros.
void add_awkward_tile(std::vector<std::byte>& bytes, tiles::element_format format,
                      std::mt19937_64& random) {
  const auto one_of = [&](std::initializer_list<std::uint64_t> choices) {
    return choices.begin()[random() % choices.size()];
  };
  struct plane {
    std::uint64_t base, spread, escapes_in_1000;
  };
  std::vector<plane> planes(format.width);
  for (plane& each : planes) {
    each = {one_of({0, 0, 252, 255, random()}), one_of({1, 1, 2, 7, 8, 256}),
            one_of({0, 0, 1, 100, 600})};
  }
  const std::uint64_t zeros_in_1000 = one_of({0, 0, 0, 125, 500, 998, 1000});
  for (unsigned i = 0; i < tiles::tile_bytes / format.width; ++i) {
    std::uint64_t value = 0;
    for (const plane& each : planes) {
      const std::uint64_t draw = random();
      const bool escapes = draw % 1000 < each.escapes_in_1000;
      value = value << 8 | ((each.base + (draw >> 32) % (escapes ? 256 : each.spread)) & 0xFF);
    }
    if (random() % 1000 < zeros_in_1000) value = 0;
    if (format.is_float) value = value >> 1 | value << (8 * format.width - 1);
    for (unsigned byte = 0; byte < format.width; ++byte) {
      bytes.push_back(static_cast<std::byte>(value >> 8 * byte));
    }
  }
}

/// What the codec makes of `bytes` on the CPU, as one window.
std::size_t size_on_cpu(const std::vector<std::byte>& bytes, tiles::element_format format) {
  const auto size = static_cast<unsigned>(bytes.size());
  const auto space = std::make_unique<tiles::encoder_workspace>();
  unsigned claimed = tiles::padded(size % tiles::tile_bytes, tiles::word_bytes);
  for (std::size_t at = 0; at + tiles::tile_bytes <= size; at += tiles::tile_bytes) {
    tiles::encoder<tiles::loop_lanes> coder(format, *space);
    claimed += std::min(coder.plan(&bytes[at]), tiles::tile_bytes);
  }
  return tiles::window_bytes(size, claimed);
}

auto new_c_buffer() {
  cuferry_compressed* made = nullptr;
  cuferry::throw_on_error(cuferry_compressed_create(&made));
  return std::unique_ptr<cuferry_compressed, void (*)(cuferry_compressed*)>(
      made, cuferry_compressed_release);
}

constexpr std::size_t few_ids = 64_KiB / sizeof(std::int64_t);

}  // namespace

TEST_CASE("typical tensors shrink as far as the manual says, and come back exactly") {
  CHECK(stored_share(bfloat16_weights(256_KiB / 2)) <= 0.73);
  CHECK(stored_share(float_weights(256_KiB / 4)) <= 0.87);
  CHECK(stored_share(relu_activations(256_KiB / 2)) <= 0.45);
  CHECK(stored_share(token_ids(256_KiB / 8)) <= 0.30);
  CHECK(stored_share(random_bits(256_KiB / 4)) <= 1.01);
  CHECK(stored_share(std::vector<double>(256_KiB / 8)) <= 0.02);
}

TEST_CASE("awkward tiles come back exactly at any size and alignment, as small as on the CPU") {
  const tiles::element_format format{GENERATE(1U, 2U, 4U, 8U), GENERATE(false, true)};
  std::mt19937_64 random(Catch::getSeed() + format.width);
  const auto stored = new_c_buffer();
  for (const std::size_t size : {std::size_t{1}, 4_KiB - 1, 4_KiB, 16_KiB + 17, 128_KiB + 4090}) {
    std::vector<std::byte> bytes;
    while (bytes.size() < size) add_awkward_tile(bytes, format, random);
    bytes.resize(size);
    for (const std::size_t offset : {std::size_t{0}, 1 + random() % 15}) {
      CAPTURE(format.width, format.is_float, size, offset);
      const guarded_buffer device(memory::device, size, offset);
      cuferry::memcpy(device.data(), bytes.data(), size);
      REQUIRE(cuferry_compressed_store(stored.get(), device.data(), size, format.width,
                                       format.is_float, nullptr, nullptr) == 0);
      std::size_t stored_bytes = 0;
      REQUIRE(cuferry_compressed_stored_bytes(stored.get(), &stored_bytes) == 0);
      CHECK(stored_bytes == size_on_cpu(bytes, format));

      put_pattern(device.data(), size, 1);
      REQUIRE(cuferry_compressed_restore(stored.get(), device.data(), size, nullptr, nullptr) == 0);
      CHECK(std::memcmp(contents(device.data(), size).data(), bytes.data(), size) == 0);
      put_pattern(device.data(), size, 2);
      CHECK(device.holds(2));
    }
  }
}

TEST_CASE("a restore may be enqueued before its store has run, however the sizes change") {
  // There are five windows, so that the streams, the scratch and the states are all used again.
  const auto small = token_ids(4_MiB / 8 + 1000);
  auto large = small;
  for (std::size_t i = 0; i < large.size(); i += 3) {
    if (i / 50'000 % 2 == 0) large[i] *= 1'000'003;
  }
  load_default_kernels();
  cuferry::compressed_buffer<std::int64_t> stored;
  std::size_t last_size = 0;
  for (const auto* values : {&small, &std::as_const(large), &small}) {
    const device_tensor source(*values);
    const auto back = device_tensor<std::int64_t>::sized_for(small);
    const stream other;
    held_stream storing;
    auto store = cuferry::copy_async(source, stored, storing.get());
    auto restore = cuferry::copy_async(stored, back, other.get());
    CHECK(storing.holding());
    CHECK_FALSE(restore.ready());
    storing.release();
    const std::size_t crossed = restore.report().bytes;
    CHECK(back.holds(*values));
    CHECK(crossed == store.report().bytes);
    CHECK(crossed >= std::max(stored.stored_bytes(), last_size));
    CHECK(crossed <= std::max(stored.stored_bytes(), last_size) * 101 / 100);
    last_size = stored.stored_bytes();
    // Now that the sizes are known, DMA moves both the reserved parts and the excess.
    if (values == &large) CHECK(restores(stored, large));
  }
}

TEST_CASE("a store reads its source in stream order, and after the buffer's earlier restores") {
  const auto first = token_ids(few_ids);
  const std::vector<std::int64_t> second(few_ids, 7);
  const device_tensor source(first);
  const device_tensor newer(second);
  const auto back = device_tensor<std::int64_t>::sized_for(first);
  cuferry::compressed_buffer<std::int64_t> stored;
  cuferry::copy(source, stored);

  const stream storing;
  held_stream restoring;
  auto restore = cuferry::copy_async(stored, back, restoring.get());
  auto overwrite = cuferry::memcpy_async(source.data(), newer.data(), 64_KiB, storing.get());
  auto store = cuferry::copy_async(source, stored, storing.get());
  CHECK_FALSE(store.wait_for(20ms));
  restoring.release();
  store.wait();
  CHECK(back.holds(first));
  CHECK(restores(stored, second));
}

TEST_CASE("a filled compressed buffer keeps about its stored bytes, and stores reuse them") {
  const cuferry::pinned_pool pool = cuferry::default_pinned_pool();
  const std::size_t before = pool.allocated();
  const auto ids = token_ids(2_MiB / 8);
  const device_tensor source(ids);
  const stream own;
  cuferry::compressed_buffer<std::int64_t> stored;
  const std::size_t crossed = cuferry::copy_async(source, stored, own.get()).report().bytes;
  CHECK(pool.allocated() - before <= crossed + 257_KiB);
  CHECK(crossed == stored.stored_bytes());

  const std::size_t pinned = pool.pinned();
  cuferry::copy(source, stored);
  CHECK(pool.pinned() == pinned);
  const auto report = cuferry::copy_async(stored, source, cuferry::on(own.get()).timed()).report();
  CHECK(report.bytes == crossed);
  CHECK(report.time.count() > 0);
  CHECK(source.holds(ids));

  stored.clear();
  CHECK(stored.empty());
  CHECK(pool.allocated() == before);
}

TEST_CASE("clearing a compressed buffer waits for its detached copies") {
  const auto ids = token_ids(few_ids);
  const device_tensor source(ids);
  const auto back = device_tensor<std::int64_t>::sized_for(ids);
  load_default_kernels();
  cuferry::compressed_buffer<std::int64_t> stored;
  const held_stream late(100ms);
  cuferry::copy_async(source, stored, late.get()).detach();
  cuferry::copy_async(stored, back, late.get()).detach();
  stored.clear();
  CHECK(back.holds(ids));
}

TEST_CASE("compressed copies arrive while other streams hold all the scratch") {
  const auto ids = token_ids(few_ids);
  const device_tensor source(ids);
  const auto back = device_tensor<std::int64_t>::sized_for(ids);
  const cuferry::engine engine = test_engine();
  cuferry::compressed_buffer<std::int64_t> compressed;
  cuferry::copy(source, compressed);

  // There are more streams than slabs, so the last ones store the range as it is, and restore it
  // with no scratch.
  struct user {
    device_tensor<std::int64_t> back;
    cuferry::compressed_buffer<std::int64_t> stored{};
    stream own{};
  };
  std::list<user> users;
  for (int i = 0; i < 6; ++i) users.push_back({device_tensor<std::int64_t>::sized_for(ids)});
  const stream last;
  std::list<hold> holds;
  for (user& each : users) {
    holds.emplace_back(each.own.get());
    const cuferry::policy how = cuferry::on(each.own.get()).with(engine);
    cuferry::copy_async(source, each.stored, how).detach();
    cuferry::copy_async(each.stored, each.back, how).detach();
  }
  auto restore = cuferry::copy_async(compressed, back, cuferry::on(last.get()).with(engine));
  holds.clear();

  CHECK(restore.report().bytes == compressed.stored_bytes());
  CHECK(back.holds(ids));
  CHECK(users.front().stored.stored_bytes() == compressed.stored_bytes());
  CHECK(users.back().stored.stored_bytes() == 64_KiB);
  for (user& each : users) {
    each.stored.clear();
    CHECK(each.back.holds(ids));
  }
}

TEST_CASE("without kernels a range is stored as it is, and a compressed one is refused") {
  const auto ids = token_ids(600_KiB / 8);
  const device_tensor source(ids);
  cuferry::compressed_buffer<std::int64_t> stored;
  cuferry::copy(source, stored);

  const without_kernels hidden;
  CHECK_THAT(error_from([&] { cuferry::copy(stored, source); }).what(),
             ContainsSubstring("cuferry.cuh"));
  cuferry::copy(source, stored);
  CHECK(stored.stored_bytes() == 600_KiB);
  CHECK(restores(stored, ids));
}

TEST_CASE("bad input to a compressed buffer throws, and leaves the buffer as it was") {
  auto ids = token_ids(few_ids);
  const device_tensor source(ids);
  const auto message = [](const auto& action) { return std::string(error_from(action).what()); };
  cuferry::compressed_buffer<std::int64_t> stored;
  CHECK_THAT(message([&] { cuferry::copy(stored, source); }), ContainsSubstring("empty"));

  cuferry::copy(source, stored);
  const cuda::std::span<std::int64_t> shorter(source.data(), few_ids - 1);
  CHECK_THAT(message([&] { cuferry::copy(stored, shorter); }),
             ContainsSubstring("8192 elements, but the destination holds 8191"));
  CHECK_THAT(message([&] { cuferry::copy(ids, stored); }), ContainsSubstring("host memory"));
  CHECK_THAT(message([&] { cuferry::copy(stored, ids); }), ContainsSubstring("host memory"));
  const cuda::std::span<std::int64_t> longer(source.data(), 1_GiB);
  CHECK_THAT(message([&] { cuferry::copy(longer, stored); }), ContainsSubstring("allocation"));
  const stream own;
  const graph captured(own.get(), [&] {
    CHECK(error_from([&] { cuferry::copy_async(source, stored, own.get()).wait(); }).code() ==
          cuda_code(cudaErrorStreamCaptureUnsupported));
  });
  CHECK(restores(stored, ids));

  const auto in_c = new_c_buffer();
  CHECK(cuferry_compressed_restore(in_c.get(), source.data(), 8, nullptr, nullptr) == -EINVAL);
  CHECK(cuferry_compressed_store(nullptr, source.data(), 8, 8, 0, nullptr, nullptr) == -EINVAL);
  for (const std::size_t width : {0U, 3U, 16U}) {
    CHECK(cuferry_compressed_store(in_c.get(), source.data(), 48, width, 0, nullptr, nullptr) ==
          -EINVAL);
  }
}

TEST_CASE("a compressed buffer can be moved, and can hold no elements") {
  const auto ids = token_ids(few_ids);
  cuferry::compressed_buffer<std::int64_t> first;
  cuferry::copy(device_tensor(ids), first);
  auto second = std::move(first);
  CHECK(restores(second, ids));

  const cuda::std::span<std::int64_t> nothing;
  cuferry::copy(nothing, second);
  cuferry::copy(second, nothing);
  CHECK(second.empty());
  CHECK(second.stored_bytes() == 0);
}
