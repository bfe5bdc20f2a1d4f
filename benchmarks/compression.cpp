// Stores and restores of a compressed buffer, against the link.

#include <cuferry/cuferry.hpp>

#include <cuda/std/span>

#include <algorithm>
#include <cstring>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "copies.hpp"
#include "matrix_product.hpp"
#include "support/pattern.hpp"
#include "support/tensors.hpp"
#include "traffic.hpp"

namespace bench {
namespace {

using namespace support;

template <class T>
using tensor_maker = std::vector<T> (*)(std::size_t);

/// Device memory that repeats a sample of one kind of data, and as much again to restore it to.
template <class T>
class offloaded_tensor {
 public:
  explicit offloaded_tensor(tensor_maker<T> make) : sample_(make(sample_bytes / sizeof(T))) {
    for (std::size_t at = 0; at < source_.size(); at += sample_bytes) {
      cuferry::memcpy(source_.data() + at, sample_.data(),
                      std::min(sample_bytes, source_.size() - at));
    }
  }

  offloaded_tensor(const offloaded_tensor&) = delete;
  offloaded_tensor& operator=(const offloaded_tensor&) = delete;

  /// Later cases find the pool as empty as earlier ones did.
  ~offloaded_tensor() {  // NOLINT(bugprone-exception-escape): the pool exists by now
    stored.clear();
    cuferry::default_pinned_pool().trim();
  }

  void store(std::size_t bytes) { cuferry::copy(first(source_, bytes), stored, own_); }
  void restore(std::size_t bytes) const { cuferry::copy(stored, first(restored_, bytes), own_); }

  /// Restores the buffer over other bytes, and checks all of them.
  void verify(std::size_t bytes) const {
    cuda_try(cudaMemsetAsync(restored_.data(), 1, bytes, own_.get()));
    restore(bytes);
    std::vector<std::byte> found(sample_bytes);
    for (std::size_t at = 0; at < bytes; at += sample_bytes) {
      const std::size_t part = std::min(sample_bytes, bytes - at);
      cuferry::memcpy(found.data(), restored_.data() + at, part);
      check_bytes(std::memcmp(found.data(), sample_.data(), part) == 0);
    }
  }

  cuferry::compressed_buffer<T> stored;

 private:
  // No window is a multiple of this, so windows that swapped places would show.
  static constexpr std::size_t sample_bytes = 9_MiB + 16_KiB;

  static cuda::std::span<T> first(const buffer& whole, std::size_t bytes) {
    return {reinterpret_cast<T*>(whole.data()), bytes / sizeof(T)};
  }

  std::vector<T> sample_;
  buffer source_{memory::device, 1_GiB};
  buffer restored_{memory::device, 1_GiB};
  stream own_;
};

template <class T>
offloaded_tensor<T>& kept_tensor(const std::string& prefix, tensor_maker<T> make) {
  return kept_for(prefix, [&] { return std::make_unique<offloaded_tensor<T>>(make); });
}

template <class T>
void add_compressed(const std::string& data, tensor_maker<T> make, target size, target speed) {
  const std::string prefix = "compression/" + data + "/";
  const auto add = [&](const std::string& name, way towards, std::size_t bytes, bool is_first) {
    add_case(prefix + name, bytes == 1_GiB ? 5 : 15, [=](benchmark::State& state) {
      offloaded_tensor<T>& tensor = kept_tensor(prefix, make);
      tensor.store(bytes);
      const contender ours = [&] {
        if (is_first) tensor.stored.clear();
        return seconds_of(
            [&] { towards == way::up ? tensor.restore(bytes) : tensor.store(bytes); });
      };
      const auto times = race(state, {ours, rotating_copy{towards, bytes}.link()});
      tensor.verify(bytes);
      const auto goal = [&](target wanted) {
        return bytes == 1_GiB && !is_first ? std::optional(wanted) : std::nullopt;
      };
      report_rate(state, "cuferry", bytes, times[0]);
      score(state, "times_link", times[1] / times[0], goal(speed));
      score(state, "stored_size",
            static_cast<double>(tensor.stored.stored_bytes()) / static_cast<double>(bytes),
            goal(size));
    });
  };
  for (const std::size_t bytes : {1_GiB, 100_MiB, 16_MiB, 1_MiB}) {
    for (const way towards : {way::up, way::down})
      add(name_of(towards, bytes), towards, bytes, false);
  }
  add("first_store/1GiB", way::down, 1_GiB, true);
}

void compute_beside_restores(benchmark::State& state) {
  auto& tensor = kept_tensor("compression/bf16_weights/", bfloat16_weights);
  const matrix_product product;
  tensor.store(256_MiB);
  double restore_seconds = 0;
  const auto beside = [&] {
    load restores([&] { tensor.restore(256_MiB); });
    const double seconds = product.seconds_of_loop();
    restore_seconds = restores.stop();
    return seconds;
  };
  const auto times = race(state, {beside, [&] { return product.seconds_of_loop(); }});
  tensor.verify(256_MiB);
  report_rate(state, "restores", 256_MiB, restore_seconds);
  score(state, "of_speed_alone", times[1] / times[0], at_least(0.88, 0.97));
}

}  // namespace

void add_compression_cases() {
  add_compressed("bf16_weights", bfloat16_weights, at_most(0.73, 0.68), at_least(1.3, 1.45));
  add_case_without_twin("compression/bf16_weights/matrix_product", 5, compute_beside_restores);
  add_compressed("fp32_weights", float_weights, at_most(0.87), at_least(1.1, 1.18));
  add_compressed("relu_bf16", relu_activations, at_most(0.45), at_least(2, 2.4));
  add_compressed("token_ids", token_ids, at_most(0.30), at_least(3, 3.8));
  add_compressed("random", random_bits, at_most(1.01), at_least(0.95, 0.99));
}

}  // namespace bench
