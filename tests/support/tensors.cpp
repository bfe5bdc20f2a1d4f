#include "tensors.hpp"

#include <cmath>
#include <cstring>
#include <random>

namespace support {
namespace {

std::mt19937 seeded_by(std::size_t count) { return std::mt19937(count); }

}  // namespace

std::vector<float> float_weights(std::size_t count) {
  std::mt19937 random = seeded_by(count);
  std::normal_distribution<float> normal;
  std::uniform_real_distribution<float> exponent(-8, -4);
  std::vector<float> values(count);
  float scale = 0;
  for (std::size_t i = 0; i < count; ++i) {
    if (i % 4096 == 0) scale = std::exp2(exponent(random));
    values[i] = normal(random) * scale;
    if (random() % 500 == 0) values[i] *= 20;
  }
  return values;
}

std::vector<bfloat16_bits> bfloat16_weights(std::size_t count) {
  std::vector<bfloat16_bits> values;
  values.reserve(count);
  for (const float wide : float_weights(count)) {
    std::uint32_t bits = 0;
    std::memcpy(&bits, &wide, sizeof bits);
    values.push_back({static_cast<std::uint16_t>(bits >> 16)});
  }
  return values;
}

std::vector<bfloat16_bits> relu_activations(std::size_t count) {
  std::vector<bfloat16_bits> values = bfloat16_weights(count);
  for (bfloat16_bits& value : values) {
    if (value.bits >> 15 != 0) value.bits = 0;
  }
  return values;
}

std::vector<std::int64_t> token_ids(std::size_t count) {
  std::mt19937 random = seeded_by(count);
  std::vector<std::int64_t> ids(count);
  for (std::int64_t& id : ids) id = static_cast<std::int64_t>(random() % 65536);
  return ids;
}

std::vector<std::uint32_t> random_bits(std::size_t count) {
  std::mt19937 random = seeded_by(count);
  std::vector<std::uint32_t> words(count);
  for (std::uint32_t& bits : words) bits = static_cast<std::uint32_t>(random());
  return words;
}

}  // namespace support
