#include "numbers.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <map>
#include <random>
#include <utility>

namespace support {
namespace {

using real = long double;
static_assert(std::numeric_limits<real>::digits >= 64);

int width_of(const number_type& type) { return 8 * static_cast<int>(type.size); }

int bias_of(const number_type& type) {
  return (1 << (width_of(type) - type.fraction_bits - 2)) - 1;
}

real value_of(const number_type& type, const std::byte* element) {
  std::uint64_t bits = 0;
  std::memcpy(&bits, element, type.size);
  const bool negative = type.is_signed && bits >> (width_of(type) - 1) != 0;
  if (type.fraction_bits == 0) return bits - (negative ? std::ldexp(real{1}, width_of(type)) : 0);

  const std::uint64_t one = std::uint64_t{1} << type.fraction_bits;
  const int bias = bias_of(type);
  const int exponent = static_cast<int>(bits / one) % (2 * bias + 2);
  real size = std::ldexp(static_cast<real>(bits % one + (exponent != 0 ? one : 0)),
                         std::max(exponent, 1) - bias - type.fraction_bits);
  if (exponent == 2 * bias + 1) size = bits % one == 0 ? HUGE_VALL : std::nanl("");
  return negative ? -size : size;
}

real nearest(const number_type& type, real value) {
  if (type.fraction_bits == 0) {
    if (std::isnan(value)) return 0;
    const real end = std::ldexp(real{1}, width_of(type) - (type.is_signed ? 1 : 0));
    // Adding zero turns minus zero into plain zero.
    return std::clamp(std::rint(value), type.is_signed ? -end : 0, end - 1) + 0;
  }
  if (!std::isfinite(value) || value == 0) return value;
  const int bias = bias_of(type);
  const int last_place = std::max(std::ilogb(value), 1 - bias) - type.fraction_bits;
  const real rounded = std::ldexp(std::rint(std::ldexp(value, -last_place)), last_place);
  return rounded != 0 && std::ilogb(rounded) > bias ? rounded * HUGE_VALL : rounded;
}

std::vector<std::uint64_t> hard_bits(const number_type& type) {
  std::vector<std::uint64_t> all;
  if (type.size <= 2) {
    for (std::uint64_t bits = 0; bits >> width_of(type) == 0; ++bits) all.push_back(bits);
    return all;
  }
  std::mt19937_64 random(type.size);
  const auto add_near = [&](std::uint64_t bits) {
    const bool is_float = type.fraction_bits != 0;
    const std::uint64_t sign = std::uint64_t{1} << (width_of(type) - 1);
    for (const std::uint64_t each : {bits - 1, bits, bits + 1}) {
      all.push_back(each);
      all.push_back(is_float ? each ^ sign : 0 - each);
    }
  };
  // Ties at each place below `top`: after an even number, after an odd one, and after all ones.
  const auto add_ties = [&](std::uint64_t base, int top) {
    add_near(base);
    for (int place = 0; place < top; ++place) {
      const std::uint64_t tie = std::uint64_t{1} << place;
      add_near(base + tie);
      add_near(base + 3 * tie);
      add_near(base + (std::uint64_t{1} << top) - tie);
    }
  };
  if (type.fraction_bits == 0) {
    for (int top = 0; top < width_of(type); ++top) add_ties(std::uint64_t{1} << top, top);
  } else {
    const int bias = bias_of(type);
    for (int exponent = 0; exponent <= 2 * bias + 1; ++exponent) {
      // Between these, no type has a limit.
      const int power = exponent - bias;
      const bool near_a_limit = (power > -28 && power < 66) || (power > -153 && power < -124) ||
                                (power > 125 && power < 130) || std::abs(power) >= bias;
      if (!near_a_limit) continue;
      add_ties(static_cast<std::uint64_t>(exponent) << type.fraction_bits, type.fraction_bits);
    }
  }
  for (int i = 0; i < 2001; ++i) all.push_back(random());
  return all;
}

}  // namespace

const std::vector<std::byte>& hard_numbers(const number_type& type) {
  static std::map<std::pair<std::size_t, int>, std::vector<std::byte>> known;
  std::vector<std::byte>& bytes = known[{type.size, type.fraction_bits}];
  if (bytes.empty()) {
    const auto all = hard_bits(type);
    bytes.resize(all.size() * type.size);
    for (std::size_t i = 0; i < all.size(); ++i) {
      std::memcpy(&bytes[i * type.size], &all[i], type.size);
    }
  }
  return bytes;
}

std::ptrdiff_t first_misconverted(const number_type& to, const std::byte* after,
                                  const number_type& from, const std::byte* before,
                                  std::size_t count) {
  for (std::size_t i = 0; i < count; ++i) {
    const real wanted = nearest(to, value_of(from, before + i * from.size));
    const real got = value_of(to, after + i * to.size);
    const bool same_size = got == wanted || (std::isnan(got) && std::isnan(wanted));
    if (!same_size || std::signbit(got) != std::signbit(wanted)) {
      return static_cast<std::ptrdiff_t>(i);
    }
  }
  return -1;
}

}  // namespace support
