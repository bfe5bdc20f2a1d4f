#pragma once

// Data like that which programs offload, for the tests and benchmarks of compression.

#include <cstddef>
#include <cstdint>
#include <vector>

namespace support {

struct bfloat16_bits {
  std::uint16_t bits;
};

/// Rows of 4,096 normal values. The rows' scales span a factor of 16, and one value in 500 is an
/// outlier, twenty times as large.
std::vector<float> float_weights(std::size_t count);

/// The upper halves of `float_weights`.
std::vector<bfloat16_bits> bfloat16_weights(std::size_t count);

/// `bfloat16_weights` with zeros for the negative ones.
std::vector<bfloat16_bits> relu_activations(std::size_t count);

/// Uniform below 65,536.
std::vector<std::int64_t> token_ids(std::size_t count);

std::vector<std::uint32_t> random_bits(std::size_t count);

}  // namespace support
