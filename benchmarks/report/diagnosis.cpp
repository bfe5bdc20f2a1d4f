#include "diagnosis.hpp"

#include <optional>
#include <utility>

#include "units.hpp"

namespace report {
namespace {

using std::to_string;
using verdict = std::optional<finding>;

/// Healthy machines get further than this share of the rate that they are compared with.
constexpr double slow_share = 0.7;

/// A gain beyond the noise.
constexpr double clear_gain = 1.2;

/// Fewer can't be counted on to feed a fast link.
constexpr int enough_cpus = 8;

/// The rates of one direction, and of what it is compared with.
struct shortfall {
  const copy_case* slow;
  double rate;
  double reference;

  [[nodiscard]] std::string copies() const {
    return slow->towards == way::up ? "uploads" : "downloads";
  }
};

/// The direction that falls furthest below `share` of its reference, if either does.
template <class Compare>
std::optional<shortfall> worst_way(double share, const Compare& compare) {
  std::optional<shortfall> worst;
  for (const way towards : {way::up, way::down}) {
    const shortfall each = compare(towards == way::up);
    if (!each.slow->ran() || each.rate >= share * each.reference) continue;
    share = each.rate / each.reference;
    worst = each;
  }
  return worst;
}

/// Zero if it wasn't measured.
double link_rate(const figures& measured, bool up) {
  const copy_case& pinned = up ? measured.pinned_up : measured.pinned_down;
  return pinned.ran() ? pinned.raw_rate() : 0;
}

/// A pageable case, at one of its rates, against the link.
std::optional<shortfall> pageable_shortfall(const figures& measured,
                                            double (copy_case::*rate)() const) {
  return worst_way(slow_share, [&](bool up) {
    const copy_case& pageable = up ? measured.pageable_up : measured.pageable_down;
    return shortfall{&pageable, (pageable.*rate)(), link_rate(measured, up)};
  });
}

bool cuferry_helps(const copy_case& copy) { return copy.raw >= clear_gain * copy.cuferry; }

verdict far_cpus(const facts& machine, const char* id, const std::string& symptom) {
  const numa_facts& numa = machine.numa;
  if (!numa.gpu_node || !numa.far_cpus || *numa.far_cpus == 0) return std::nullopt;
  const std::string node = to_string(*numa.gpu_node);
  return finding{id, symptom,
                 "Probably NUMA: the GPU is on node " + node + ", and " +
                     to_string(*numa.far_cpus) + " of this process's " +
                     count_text(machine.cpus.allowed, "CPU") + " are not.",
                 "Compare a run under numactl --cpunodebind=" + node + " --membind=" + node + "."};
}

verdict wrong_bytes(const facts&, const figures& measured) {
  if (!measured.wrong_bytes) return std::nullopt;
  return finding{"wrong_bytes", "A copy delivered wrong bytes.",
                 "Unknown: a fault in the hardware, the driver or cuferry.",
                 "Look for Xid and IOMMU errors in dmesg. If there are none, send this report to "
                 "cuferry's maintainers."};
}

verdict narrow_link(const facts& machine, const figures& measured) {
  if (!machine.link) return std::nullopt;
  const link_facts& link = *machine.link;
  const int max_lanes = link.max_lanes.value_or(link.lanes);
  const double rate = link_rate(measured, true);
  // A virtual machine can claim fewer lanes than the copies show.
  if (link.lanes >= max_lanes || rate == 0 || rate > clear_gain * link.expected_rate) {
    return std::nullopt;
  }
  return finding{
      "narrow_link", "The link carries " + rate_text(rate) + ", less than the GPU could.",
      "It has " + to_string(link.lanes) + " of the GPU's " + to_string(max_lanes) + " lanes.",
      "Use a slot or riser with all the lanes wired, if the machine has one."};
}

verdict slow_link(const facts& machine, const figures& measured) {
  if (!machine.link) return std::nullopt;
  const link_facts& link = *machine.link;
  const auto worst = worst_way(slow_share, [&](bool up) {
    return shortfall{up ? &measured.pinned_up : &measured.pinned_down, link_rate(measured, up),
                     link.expected_rate};
  });
  if (!worst) return std::nullopt;
  const std::string symptom = "Pinned " + worst->copies() + " run at " + rate_text(worst->rate) +
                              ", where the link should give about " +
                              rate_text(link.expected_rate) + ".";
  // Each generation doubles the rate, so a faster copy shows that the link had gone idle again.
  if (link.generation && link.max_generation && *link.generation < *link.max_generation &&
      worst->rate * (1 << (*link.max_generation - *link.generation)) <
          clear_gain * link.expected_rate) {
    return finding{"slow_link_generation", symptom,
                   "Right after the copies it was at PCIe " + to_string(*link.generation) +
                       ", though the GPU supports PCIe " + to_string(*link.max_generation) + ".",
                   "Check what the slot supports, and its speed in the firmware's settings."};
  }
  return far_cpus(machine, "slow_link_numa", symptom)
      .value_or(finding{"slow_link", symptom, "Unknown: nothing that Linux tells explains it.",
                        "Look for other users of the GPU with nvidia-smi, and for a slower or "
                        "shared switch on the way with lspci -tv."});
}

verdict pageable_memory(const facts& machine, const figures& measured) {
  const auto worst = pageable_shortfall(measured, &copy_case::raw_rate);
  if (!worst) return std::nullopt;
  const std::string pin = "Reuse pinned memory, from cuferry::pinned_buffer or cudaMallocHost.";
  return finding{
      "pageable_memory",
      "With ordinary (pageable) memory, cudaMemcpy " + worst->copies() + " at " +
          rate_text(worst->rate) + ". With pinned memory it reaches " +
          rate_text(worst->reference) + ".",
      machine.gpu.shares_host_memory
          ? "Unknown: this GPU can reach ordinary memory directly."
          : "The GPU can't reach ordinary memory, so the driver passes it through a pinned buffer "
            "with one thread.",
      cuferry_helps(*worst->slow) ? "Use cuferry::memcpy, which reaches " +
                                        rate_text(worst->slow->cuferry_rate()) + " here."
                                  : pin};
}

finding few_cpus(const cpu_facts& cpus, const std::string& symptom) {
  const std::string cause =
      "Its threads do the copying, and it has " + count_text(cpus.budget, "CPU");
  const std::string pin = ", or reuse pinned memory, which needs none.";
  if (cpus.local_ranks > 1 && cpus.budget < cpus.allowed) {
    return {"few_cpus", symptom,
            cause + ": one share among " + to_string(cpus.local_ranks) + " ranks.",
            "Give the job more CPUs for each rank" + pin};
  }
  if (cpus.quota && *cpus.quota < cpus.allowed) {
    return {"few_cpus", symptom, cause + " under the cgroup's quota.",
            "Raise the container's limit on CPUs" + pin};
  }
  return {"few_cpus", symptom, cause + " to run on.", "Give the process more CPUs" + pin};
}

verdict slow_staging(const facts& machine, const figures& measured) {
  if (measured.fallback) {
    return finding{"fallback", "cuferry left copies of ordinary memory to the driver.",
                   "It couldn't stage them: " + *measured.fallback + ".",
                   "Check the limits on locked memory and threads (ulimit -l and -u), and those of "
                   "the container or virtual machine."};
  }
  const auto worst = pageable_shortfall(measured, &copy_case::cuferry_rate);
  if (!worst || machine.gpu.shares_host_memory) return std::nullopt;
  const std::string symptom = "cuferry " + worst->copies() + " ordinary memory at " +
                              rate_text(worst->rate) + ", short of the link's " +
                              rate_text(worst->reference) + ".";
  if (machine.cpus.budget < enough_cpus) return few_cpus(machine.cpus, symptom);
  return far_cpus(machine, "slow_staging_numa", symptom)
      .value_or(finding{"slow_staging", symptom,
                        "Unknown. It has enough CPUs, but they or the memory may be slow or busy.",
                        "Try again on a quiet machine, or reuse pinned memory."});
}

verdict first_touch(const facts& machine, const figures& measured) {
  const copy_case& fresh = measured.first_touch;
  const copy_case& used = measured.pageable_down;
  if (!fresh.ran() || !used.ran() || fresh.raw_rate() >= slow_share * used.raw_rate()) {
    return std::nullopt;
  }
  std::string cause = "Linux must find and zero each page when it is first written.";
  std::string remedy = "Reuse the destination.";
  if (cuferry_helps(fresh)) {
    remedy +=
        " Or use cuferry::memcpy, which reaches " + rate_text(fresh.cuferry_rate()) + " here.";
  }
  if (machine.huge_pages == "never") {
    cause += " Huge pages are off, so the pages are many and small.";
    remedy +=
        " Setting /sys/kernel/mm/transparent_hugepage/enabled to madvise lets "
        "cuferry::to_host use huge pages.";
  } else if (machine.huge_pages == "madvise") {
    cause += " Only memory that asks for huge pages gets them here.";
    remedy += " cuferry::to_host and .huge_pages() ask for huge pages.";
  }
  return finding{"first_touch",
                 "cudaMemcpy downloads into newly allocated memory at " +
                     rate_text(fresh.raw_rate()) + ", against " + rate_text(used.raw_rate()) +
                     " once it has been used.",
                 cause, remedy};
}

verdict slow_kernel(const facts&, const figures& measured) {
  constexpr double calibration_share = 0.5;
  const auto worst = worst_way(calibration_share, [&](bool up) {
    const copy_case& kernel = up ? measured.kernel_up : measured.kernel_down;
    return shortfall{&kernel, kernel.cuferry_rate(), kernel.raw_rate()};
  });
  if (!worst) return std::nullopt;
  return finding{
      "slow_kernel",
      "A copy kernel " + worst->copies() + " at " + rate_text(worst->rate) + ", and DMA at " +
          rate_text(worst->reference) + ".",
      "Unknown. Some machines serve a kernel's accesses to host memory slowly, and other "
      "work may hold the SMs.",
      "Call engine::prepare(), which measures this and steers large copies to DMA."};
}

bool held_up(const small_copy_case& small, double seconds) {
  return small.ran() && seconds > 5 * small.alone && seconds > 200e-6;
}

std::string small_copy_symptom(const small_copy_case& small, double seconds, const char* bulk) {
  return "A download of " + size_text(small_copy_case::bytes) + " takes " + time_text(small.alone) +
         " alone, but " + time_text(seconds) + " while another stream " + bulk + " " +
         size_text(small.bulk_bytes) + ".";
}

verdict blocked_small_copy(const facts&, const figures& measured) {
  const small_copy_case& small = measured.small;
  if (!held_up(small, small.behind_raw)) return std::nullopt;
  std::string remedy;
  for (const auto& [change, seconds] :
       {std::pair{"the small copy .urgent()", small.urgent},
        std::pair{"the large copy .background()", small.behind_background}}) {
    if (2 * seconds > small.behind_raw) continue;
    remedy += (remedy.empty() ? "With cuferry, make " : ", or ") + std::string(change) + " (" +
              time_text(seconds) + " here)";
  }
  return finding{"blocked_small_copy", small_copy_symptom(small, small.behind_raw, "downloads"),
                 "A copy engine stays with one stream for as long as that has a copy ready, "
                 "whatever the streams' priorities.",
                 remedy.empty() ? "Enqueue small copies before large ones." : remedy + "."};
}

verdict directions_contend(const facts& machine, const figures& measured) {
  const small_copy_case& small = measured.small;
  if (!held_up(small, small.beside_upload)) return std::nullopt;
  return finding{"directions_contend", small_copy_symptom(small, small.beside_upload, "uploads"),
                 machine.gpu.copy_engines < 2
                     ? "The GPU has no second copy engine, so both directions share one."
                     : "Unknown: the GPU has a copy engine for each direction.",
                 "Don't count on uploads and downloads overlapping. Enqueue small copies first."};
}

}  // namespace

std::vector<finding> diagnose(const facts& machine, const figures& measured) {
  std::vector<finding> findings;
  for (const auto rule : {wrong_bytes, narrow_link, slow_link, pageable_memory, slow_staging,
                          first_touch, slow_kernel, blocked_small_copy, directions_contend}) {
    if (verdict found = rule(machine, measured)) findings.push_back(std::move(*found));
  }
  return findings;
}

}  // namespace report
