// Images whose layout changes on the way, against a copy and the kernel that a program would have.

#include <cuferry/cuferry.cuh>

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "copies.hpp"
#include "support/pattern.hpp"

namespace bench {
namespace {

using namespace support;

/// How one side keeps its images. The strides are those of a channel, a pixel, a line and a frame.
struct image_layout {
  std::ptrdiff_t start;
  std::ptrdiff_t strides[4];  // NOLINT(modernize-avoid-c-arrays)

  [[nodiscard]] __host__ __device__ std::ptrdiff_t at(int channel, int x, int y, int frame) const {
    return start + channel * strides[0] + x * strides[1] + y * strides[2] + frame * strides[3];
  }
};

struct images {
  int width;
  int height;
  int count;

  [[nodiscard]] image_layout interleaved(std::ptrdiff_t channels = 3) const {
    return {0, {1, channels, channels * width, channels * width * height}};
  }

  [[nodiscard]] image_layout planar() const {
    const std::ptrdiff_t plane = std::ptrdiff_t{width} * height;
    return {0, {plane, 1, width, 3 * plane}};
  }

  [[nodiscard]] std::size_t bytes(const image_layout& side) const {
    return static_cast<std::size_t>(side.strides[3] * count);
  }

  [[nodiscard]] std::string name() const {
    return std::to_string(count) + "x" + std::to_string(height) + "p";
  }
};

image_layout reversed(image_layout side, int axis, int extent) {
  side.start += (extent - 1) * side.strides[axis];
  side.strides[axis] = -side.strides[axis];
  return side;
}

/// A thread for each pixel.
template <class To, class From>
__global__ void naive_pixels(To* dst, image_layout to, const From* src, image_layout from,
                             int width) {
  const auto x = static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x);
  const auto y = static_cast<int>(blockIdx.y);
  const auto frame = static_cast<int>(blockIdx.z);
  for (int channel = 0; channel < 3 && x < width; ++channel) {
    dst[to.at(channel, x, y, frame)] = static_cast<To>(src[from.at(channel, x, y, frame)]);
  }
}

/// The host has bytes, and the device has elements of `T`.
template <class T>
struct reshaping {
  way towards;
  images all;
  image_layout host;
  image_layout device;

  [[nodiscard]] T* far() const { return reinterpret_cast<T*>(device_memory()); }

  void by_cuferry(std::uint8_t* near, const stream& on) const {
    const bool up = towards == way::up;
    const std::array extents{3, all.width, all.height, all.count};
    std::array<cuferry_dimension, 4> dimensions{};
    for (std::size_t r = 0; r < extents.size(); ++r) {
      const std::ptrdiff_t there = device.strides[r] * std::ptrdiff_t{sizeof(T)};
      dimensions.at(r) = {static_cast<std::size_t>(extents.at(r)), up ? there : host.strides[r],
                          up ? host.strides[r] : there};
    }
    const cuferry_options options = cuferry_on(on.get());
    const int type = sizeof(T) == 1 ? CUFERRY_UINT8 : CUFERRY_FLOAT32;
    cuferry::throw_on_error(
        up ? cuferry_convert_strided(far() + device.start, type, near + host.start, CUFERRY_UINT8,
                                     dimensions.data(), 4, &options, nullptr)
           : cuferry_convert_strided(near + host.start, CUFERRY_UINT8, far() + device.start, type,
                                     dimensions.data(), 4, &options, nullptr));
  }

  void by_hand(std::uint8_t* near, std::uint8_t* spare, const stream& on) const {
    const dim3 grid(static_cast<unsigned>(all.width / 128 + 1), static_cast<unsigned>(all.height),
                    static_cast<unsigned>(all.count));
    if (towards == way::up) {
      cuda_try(cudaMemcpyAsync(spare, near, all.bytes(host), cudaMemcpyDefault, on.get()));
      naive_pixels<<<grid, 128, 0, on.get()>>>(far(), device, spare, host, all.width);
    } else {
      naive_pixels<<<grid, 128, 0, on.get()>>>(spare, host, far(), device, all.width);
      cuda_try(cudaMemcpyAsync(near, spare, all.bytes(host), cudaMemcpyDefault, on.get()));
    }
    cuda_try(cudaStreamSynchronize(on.get()));
  }

  /// Checks that cuferry gives the same bytes as the kernel does.
  void verify(std::uint8_t* near, std::uint8_t* spare, const stream& on) const {
    const std::size_t device_bytes = all.bytes(device) * sizeof(T);
    const auto result = [&] {
      return towards == way::up ? contents(far(), device_bytes) : contents(near, all.bytes(host));
    };
    fill_pattern(reinterpret_cast<std::byte*>(near), all.bytes(host), 1);
    reshaping{way::up, all, host, device}.by_hand(near, spare, on);
    const auto expected = result();
    towards == way::up ? put_pattern(far(), device_bytes, 2)
                       : put_pattern(near, all.bytes(host), 2);
    by_cuferry(near, on);
    check_bytes(result() == expected);
  }

  void race_rivals(benchmark::State& state, memory kind, bool has_target) const {
    const std::size_t bytes = all.bytes(host);
    const buffer spare(memory::device, bytes);
    const stream own;
    auto* const between = reinterpret_cast<std::uint8_t*>(spare.data());
    const auto next_host = [&] { return reinterpret_cast<std::uint8_t*>(cold_host(kind, bytes)); };
    const auto timed = [&](const auto& copy) -> contender {
      return [&, copy] {
        std::uint8_t* const near = next_host();
        return seconds_of([&] { copy(near); });
      };
    };
    const auto times = race(state, {timed([&](auto* near) { by_cuferry(near, own); }),
                                    timed([&](auto* near) { by_hand(near, between, own); }),
                                    rotating_copy{towards, bytes, kind}.blocking(own)});
    verify(next_host(), between, own);
    report_rate(state, "cuferry", bytes, times[0]);
    const auto goal = [&](bool applies, const target& value) {
      return has_target && applies ? std::optional(value) : std::nullopt;
    };
    score(state, "times_rival", times[1] / times[0],
          goal(kind == memory::pinned, at_least(0.9, 1.1)));
    score(state, "of_flat", times[2] / times[0], goal(kind != memory::pinned, at_least(0.8, 1)));
  }
};

template <class T>
void add_reshaping(const std::string& name, const reshaping<T>& copy) {
  for (const memory kind : {memory::pinned, memory::pageable}) {
    add_case("reshape/" + name + "/" + name_of(kind) + "/" + name_of(copy.towards) + "/" +
                 copy.all.name(),
             copy.all.count == 1 ? 31 : 7,
             [=](auto& state) { copy.race_rivals(state, kind, copy.all.height == 1080); });
  }
}

}  // namespace

void add_reshaping_cases() {
  using of_bytes = reshaping<std::uint8_t>;
  // The C API converts only the pairs of types that the program has named.
  cuferry::convert(std::vector<std::uint8_t>(), std::vector<float>());
  cuferry::convert(std::vector<float>(), std::vector<std::uint8_t>());
  for (const way towards : {way::up, way::down}) {
    for (const images all :
         {images{1920, 1080, 1}, {1920, 1080, 16}, {224, 224, 1}, {333, 501, 7}}) {
      const image_layout pixels = all.interleaved();
      const bool up = towards == way::up;
      add_reshaping("planar", of_bytes{towards, all, pixels, all.planar()});
      add_reshaping("floats", reshaping<float>{towards, all, pixels, all.planar()});
      if (all.height != 1080) continue;
      add_reshaping("reversed", of_bytes{towards, all, reversed(pixels, 0, 3), pixels});
      add_reshaping("flipped", of_bytes{towards, all, reversed(pixels, 2, all.height), pixels});
      add_reshaping("mirrored", of_bytes{towards, all, reversed(pixels, 1, all.width), pixels});
      // The source has a fourth channel.
      add_reshaping("dropped", of_bytes{towards, all, all.interleaved(up ? 4 : 3),
                                        all.interleaved(up ? 3 : 4)});
    }
  }
}

}  // namespace bench
