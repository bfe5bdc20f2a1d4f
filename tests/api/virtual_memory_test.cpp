// Memory from the virtual memory API, which only a GPU has.

#include <cuferry/detail/common/arithmetic.hpp>
#include <cuferry/detail/cuda/driver.hpp>

#include "testing.hpp"

namespace {

#define DRIVER(name, ...)                                                                    \
  cuferry::detail::check(                                                                    \
      reinterpret_cast<decltype(&(name))>(cuferry::detail::entry_point(#name))(__VA_ARGS__), \
      #name)

constexpr std::size_t grain = 2_MiB;

enum class part { hole, device, read_only, forbidden, host_for_device };

/// Reserves a grain for each part, and maps it so.
class reservation {
 public:
  explicit reservation(const std::vector<part>& parts, CUdeviceptr near = 0) : parts_(parts) {
    DRIVER(cuMemAddressReserve, &start_, size(), 0, near, 0);
    for (std::size_t i = 0; i < parts.size(); ++i) {
      if (parts[i] != part::hole) map(start_ + i * grain, parts[i]);
    }
  }

  reservation(const reservation&) = delete;
  reservation& operator=(const reservation&) = delete;

  ~reservation() {  // NOLINT(bugprone-exception-escape): the test ends there
    for (std::size_t i = 0; i < parts_.size(); ++i) {
      if (parts_[i] != part::hole) DRIVER(cuMemUnmap, start_ + i * grain, grain);
    }
    DRIVER(cuMemAddressFree, start_, size());
  }

  [[nodiscard]] std::byte* data() const { return cuferry::detail::pointer_to(start_); }
  [[nodiscard]] std::size_t size() const { return parts_.size() * grain; }

 private:
  static void map(CUdeviceptr at, part kind) {
    CUmemAllocationProp properties{};
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location.type = kind == part::host_for_device ? CU_MEM_LOCATION_TYPE_HOST_NUMA
                                                             : CU_MEM_LOCATION_TYPE_DEVICE;
    CUmemGenericAllocationHandle memory = 0;
    DRIVER(cuMemCreate, &memory, grain, &properties, 0);
    DRIVER(cuMemMap, at, grain, 0, memory, 0);
    DRIVER(cuMemRelease, memory);
    const CUmemAccessDesc access{{CU_MEM_LOCATION_TYPE_DEVICE, 0},
                                 kind == part::read_only ? CU_MEM_ACCESS_FLAGS_PROT_READ
                                                         : CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    if (kind != part::forbidden) DRIVER(cuMemSetAccess, at, grain, &access, 1);
  }

  std::vector<part> parts_;
  CUdeviceptr start_ = 0;
};

}  // namespace

TEST_CASE("every call moves a range across mappings, also ones that lie on the host") {
  const buffer host(GENERATE(memory::pageable, memory::pinned), 2 * grain);
  const part kind = GENERATE(part::device, part::host_for_device);
  const reservation device({part::hole, kind, kind, kind, part::hole});
  const stream own;
  const routed way(GENERATE(every_routing()), own);
  CAPTURE(kind);
  check_every_call(host.data(), device.data() + grain + 4_KiB, host.size(), way.how);
}

TEST_CASE("a batch across mappings keeps its kernel") {
  const buffer host(memory::pinned, 3 * grain);
  const reservation device({part::device, part::device, part::device});
  const auto engine = test_engine();
  const auto how = cuferry::policy().with(engine).via(cuferry::route::kernel);
  cuferry::memcpy_batch({{device.data() + grain - 8, host.data(), 16},
                         {device.data() + 2 * grain - 8, host.data(), 16}},
                        how);
  CHECK(engine.stats().direct_copies == 1);
  CHECK(engine.stats().kernel_copies == 1);
}

TEST_CASE("every call moves a range across two reservations") {
  const std::vector<part> mapped(16, part::device);
  const auto room = cuferry::detail::address_of(reservation({64, part::hole}).data());
  const reservation first(mapped, room);
  const reservation second(mapped, room + first.size());
  if (second.data() != first.data() + first.size()) return;  // The driver may ignore the wish.
  const buffer host(GENERATE(memory::pageable, memory::pinned), grain);
  check_every_call(host.data(), second.data() - grain / 2, host.size(), {});
}

TEST_CASE("writing to what is not mapped for it is an error, and never a fault of the GPU") {
  const buffer host(GENERATE(memory::pageable, memory::pinned), grain);
  const part middle = GENERATE(part::hole, part::read_only, part::forbidden);
  const reservation device({part::device, middle, part::device});
  std::byte* const dst = device.data() + GENERATE(grain / 2, grain);
  const stream own;
  const routed way(GENERATE(routing::automatic, routing::kernel), own);
  for (const public_call& call : every_call()) {
    CAPTURE(middle, call.name);
    CHECK_THROWS_AS(call.start(dst, host.data(), grain, way.how).wait(), cuferry::error);
    REQUIRE(cudaDeviceSynchronize() == cudaSuccess);
  }
}
