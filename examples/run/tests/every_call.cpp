#include <cudaTypedefs.h>
#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <utility>

#include "scenario.hpp"

namespace scenario {
namespace {

constexpr std::size_t total = 8_MiB;

struct layout {
  [[nodiscard]] std::size_t at(std::size_t row, std::size_t plane) const {
    return ((z + plane) * height + y + row) * pitch + x;
  }
  std::size_t pitch, height, x, y, z;
};

/// Each call copies the rows of one of these, in its own way.
struct box {
  std::size_t width, height, depth;
  layout dst, src;
};

constexpr box range{3_MiB + 5, 1, 1, {0, 0, 7, 0, 0}, {0, 0, 16, 0, 0}};
constexpr box rows{1000, 3000, 1, {1024, 0, 8, 3, 0}, {1100, 0, 5, 1, 0}};
constexpr box planes{1000, 500, 7, {1024, 510, 8, 3, 2}, {1100, 505, 5, 1, 1}};
constexpr box pieces{100'001, 40, 1, {131072, 0, 0, 0, 0}, {150'000, 0, 3, 0, 0}};

struct arguments {
  [[nodiscard]] std::byte* dst_at(std::size_t row = 0) const { return dst + shape.dst.at(row, 0); }
  [[nodiscard]] std::byte* src_at(std::size_t row = 0) const { return src + shape.src.at(row, 0); }

  void* function;
  box shape;
  std::byte* dst;
  std::byte* src;
  bool is_upload;
  bool is_async;
  CUstream stream;
};

/// Calls the function with these values, and then with the stream if it is an async one.
template <class... Values>
CUresult invoke(const arguments& given, Values... values) {
  if (!given.is_async) return reinterpret_cast<CUresult (*)(Values...)>(given.function)(values...);
  return reinterpret_cast<CUresult (*)(Values..., CUstream)>(given.function)(values...,
                                                                             given.stream);
}

CUresult as_range(const arguments& given) {
  return invoke(given, given.dst_at(), given.src_at(), given.shape.width);
}

template <class Description>
Description described(const arguments& given) {
  Description copy{};
  copy.dstMemoryType = given.is_upload ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_HOST;
  copy.srcMemoryType = given.is_upload ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_UNIFIED;
  if (given.is_upload) {
    copy.dstDevice = address(given.dst);
    copy.srcHost = given.src;
  } else {
    copy.dstHost = given.dst;
    copy.srcDevice = address(given.src);
  }
  copy.dstPitch = given.shape.dst.pitch;
  copy.srcPitch = given.shape.src.pitch;
  copy.dstXInBytes = given.shape.dst.x;
  copy.srcXInBytes = given.shape.src.x;
  copy.dstY = given.shape.dst.y;
  copy.srcY = given.shape.src.y;
  copy.WidthInBytes = given.shape.width;
  copy.Height = given.shape.height;
  return copy;
}

CUresult as_2d(const arguments& given) {
  const auto copy = described<CUDA_MEMCPY2D>(given);
  return invoke(given, &copy);
}

CUresult as_3d(const arguments& given) {
  auto copy = described<CUDA_MEMCPY3D>(given);
  copy.dstHeight = given.shape.dst.height;
  copy.srcHeight = given.shape.src.height;
  copy.dstZ = given.shape.dst.z;
  copy.srcZ = given.shape.src.z;
  copy.Depth = given.shape.depth;
  return invoke(given, &copy);
}

#if CUDA_VERSION >= 12080
/// `Failed` is the type of the further argument that CUDA 12's form takes.
template <class... Failed>
CUresult as_batch(const arguments& given) {
  std::vector<std::byte*> dsts;
  std::vector<std::byte*> srcs;
  for (std::size_t row = 0; row < given.shape.height; ++row) {
    dsts.push_back(given.dst_at(row));
    srcs.push_back(given.src_at(row));
  }
  std::vector<std::size_t> sizes(dsts.size(), given.shape.width);
  std::array<CUmemcpyAttributes, 2> attributes{};
  for (auto& each : attributes) each.srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_DURING_API_CALL;
  attributes[1].flags = CU_MEMCPY_FLAG_PREFER_OVERLAP_WITH_COMPUTE;
  std::array<std::size_t, 2> starts{0, 7};
  return invoke(given, dsts.data(), srcs.data(), sizes.data(), sizes.size(), attributes.data(),
                starts.data(), starts.size(), Failed{}...);
}

template <class... Failed>
CUresult as_3d_batch(const arguments& given) {
  const auto operand = [](const std::byte* data, const layout& own, std::size_t plane) {
    CUmemcpy3DOperand result{};
    result.type = CU_MEMCPY_OPERAND_TYPE_POINTER;
    result.op.ptr = {address(data + own.at(0, plane)), own.pitch, own.height, {}};
    return result;
  };
  const box& shape = given.shape;
  std::vector<CUDA_MEMCPY3D_BATCH_OP> boxes;
  for (const auto& [first, depth] : {std::pair{0UL, 3UL}, std::pair{3UL, shape.depth - 3}}) {
    boxes.push_back({operand(given.src, shape.src, first),
                     operand(given.dst, shape.dst, first),
                     {shape.width, shape.height, depth},
                     CU_MEMCPY_SRC_ACCESS_ORDER_DURING_API_CALL,
                     0});
  }
  return invoke(given, boxes.size(), boxes.data(), Failed{}..., 0ULL);
}
#endif

struct driver_call {
  std::string name;
  std::string version_suffix;
  int version;
  box shape;
  CUresult (*run)(const arguments&);
};

std::vector<driver_call> driver_calls() {
  std::vector<driver_call> all{{"cuMemcpy2DUnaligned", "_v2", 12000, rows, as_2d}};
  for (const std::string async : {"", "Async"}) {
    all.push_back({"cuMemcpy" + async, "", 12000, range, as_range});
    all.push_back({"cuMemcpyHtoD" + async, "_v2", 12000, range, as_range});
    all.push_back({"cuMemcpyDtoH" + async, "_v2", 12000, range, as_range});
    all.push_back({"cuMemcpy2D" + async, "_v2", 12000, rows, as_2d});
    all.push_back({"cuMemcpy3D" + async, "_v2", 12000, planes, as_3d});
  }
#if CUDA_VERSION >= 12080
  all.push_back({"cuMemcpyBatchAsync", "", 12080, pieces, as_batch<std::size_t*>});
  all.push_back({"cuMemcpy3DBatchAsync", "", 12080, planes, as_3d_batch<std::size_t*>});
#endif
#if CUDA_VERSION >= 13000
  all.push_back({"cuMemcpyBatchAsync", "_v2", 13000, pieces, as_batch<>});
  all.push_back({"cuMemcpy3DBatchAsync", "_v2", 13000, planes, as_3d_batch<>});
#endif
  return all;
}

bool has(const driver_call& call, const char* word) {
  return call.name.find(word) != std::string::npos;
}

void* find(const std::string& way, const driver_call& call, bool per_thread) {
  void* const library = ::dlopen("libcuda.so.1", RTLD_NOW);
  std::string symbol = call.name + call.version_suffix;
  if (per_thread) symbol += has(call, "Async") ? "_ptsz" : "_ptds";
  if (way == "global") return ::dlsym(RTLD_DEFAULT, symbol.c_str());
  if (way == "dlsym") return ::dlsym(library, symbol.c_str());

  // Like the runtime, this asks cuGetProcAddress for itself first.
  const auto flags = per_thread ? CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM
                                : CU_GET_PROC_ADDRESS_LEGACY_STREAM;
  const auto first =
      reinterpret_cast<PFN_cuGetProcAddress_v12000>(::dlsym(library, "cuGetProcAddress_v2"));
  const bool is_old = way == "proc_address_11";
  void* second = nullptr;
  void* found = nullptr;
  require(first("cuGetProcAddress", &second, is_old ? 11030 : 12000, 0, nullptr), "the lookup");
  const char* const name = call.name.c_str();
  require(is_old ? reinterpret_cast<PFN_cuGetProcAddress_v11030>(second)(name, &found, call.version,
                                                                         flags)
                 : reinterpret_cast<PFN_cuGetProcAddress_v12000>(second)(name, &found, call.version,
                                                                         flags, nullptr),
          "looking up " + call.name);
  return found;
}

/// Most calls go on the default stream, which a batch can't name by null.
CUstream stream_for(const driver_call& call, bool per_thread, bool is_upload, const stream& own) {
  if (has(call, "Batch")) return per_thread ? CU_STREAM_PER_THREAD : own.get();
  return !per_thread && is_upload ? own.get() : nullptr;
}

/// Checks every byte on the destination's side, also those that the copy must leave alone.
void check(const driver_call& call, arguments given, const device_bytes& device) {
  static const bytes source = pattern(1, total);
  static const bytes before = pattern(2, total);
  bytes expected = before;
  for (std::size_t plane = 0; plane < call.shape.depth; ++plane) {
    for (std::size_t row = 0; row < call.shape.height; ++row) {
      std::copy_n(&source[call.shape.src.at(row, plane)], call.shape.width,
                  &expected[call.shape.dst.at(row, plane)]);
    }
  }
  bytes host = given.is_upload ? source : before;
  device.put(given.is_upload ? before : source);
  given.dst = given.is_upload ? device.data() : host.data();
  given.src = given.is_upload ? host.data() : device.data();
  const std::string name = call.name + call.version_suffix + (given.is_upload ? " up" : " down");
  require(call.run(given), name);
  // Driver 580 copies the large pieces of a batch after the call, whatever order they ask for.
  const bool is_launched = std::getenv("LD_PRELOAD") != nullptr;  // NOLINT(concurrency-mt-unsafe)
  if (has(call, "Batch") && !is_launched) cuda_try(cudaDeviceSynchronize());
  if (given.is_upload) std::fill(host.begin(), host.end(), std::byte{});
  require(given.is_upload || host == expected, name + " has filled its destination");
  cuda_try(cudaDeviceSynchronize());
  require(!given.is_upload || device.get() == expected, name + " is done with its source");
}

}  // namespace

void every_call(const std::string& way) {
  const device_bytes device(total);
  const stream own;
  int calls = 0;
  for (const driver_call& call : driver_calls()) {
    for (const bool per_thread : {false, true}) {
      void* const function = find(way, call, per_thread);
      require(function != nullptr, call.name + " exists");
      for (const bool is_upload : {true, false}) {
        if (has(call, is_upload ? "DtoH" : "HtoD")) continue;
        CUstream on = stream_for(call, per_thread, is_upload, own);
        check(call, {function, call.shape, {}, {}, is_upload, has(call, "Async"), on}, device);
        ++calls;
      }
    }
  }
  std::printf("%d\n", calls);
}

}  // namespace scenario
