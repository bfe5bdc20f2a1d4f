#include "short_form.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <iterator>
#include <set>
#include <stdexcept>

namespace bench {
namespace {

/// The cases that stand for the larger families, where `*` is any one part of a name. They run with
/// all their rounds, and are chosen so that the short form takes about two minutes.
///
/// No family can drop out: one that isn't named here runs in full, and a pattern that matches no
/// case is an error.
constexpr std::array patterns{
    "against_bulk/pinned/*",
    "batch/any/*/*/16x4KiB",
    "batch/any/*/*/256x64KiB",
    "batch/model/up",
    "batch/planning",
    "batch/small/*/*/8192x4KiB",
    "busy/batch/small/pageable/up/8192x4KiB",
    "busy/pageable/blocking/*/100MB",
    "busy/strided/rows/8B/both_pitched/pageable/up",
    "compression/bf16_weights/up/1GiB",
    "contended/16_threads/*/16MiB",
    "contended/16_threads/*/256KiB",
    "contended/16_threads/async/*/1MiB",
    "contended/16_threads/kernels/*",
    "contended/48_threads/*/4MiB",
    "contended/one_core/*/4MiB",
    "contended/openmp/*/4MiB",
    "contended/shared_gpu/*/4MiB",
    "convert/host_bf16/device_float/up",
    "convert/host_float/device_bf16/down",
    "faces/258/*/down",
    "few_cpus/2/*/*",
    "file/checkpoint/1GiB",
    "file/load/1GiB",
    "graph/40MiB",
    "held/*/up",
    "kernel/*/1GiB",
    "kinds/file/new/up",
    "kinds/managed/on_gpu/down",
    "kinds/shared/used/*",
    "launches_beside/6MB",
    "low_latency/*/1MiB",
    "matrix_product/pageable",
    "never_slower/*/*/256KiB",
    "never_slower/*/*/4KiB",
    "never_slower/pageable/*/4KiB/paused",
    "pageable/async/*/16MiB",
    "pageable/blocking/*/16MiB",
    "pageable/blocking/*/1GiB",
    "pageable/blocking/*/1MiB",
    "pageable/loop/*/1MiB",
    "pinned_pool/1MiB",
    "plan/*/up",
    "quota/2/paced/up",
    "reshape/planar/*/up/1x1080p",
    "rows/*/*/up/400B",
    "small/3000x256B/*",
    "small/*/*/4KiB",
    "small/blocking_paused/*/*",
    "staging/1_stream",
    "strided/any/3B/pitch_7/*/*",
    "strided/call_behind_held_stream",
    "strided/face/*/*/*",
    "strided/rows/8B/both_pitched/*/*",
    "strided/transpose/up",
    "thrust/to_device/*",
    "untouched/malloc/1GiB",
    "urgent/pinned/down/bulk_down",
    "urgent/pinned/down/busy_sms",
    "yield/background/pinned",
    "yield/default/pinned",
};

}  // namespace

std::string family_of(const std::string& name) { return name.substr(0, name.find('/')); }

std::vector<std::string> short_form_of(const std::vector<std::string>& names) {
  std::set<std::string> thinned_families;
  std::set<std::string> matched;
  for (const std::string pattern : patterns) {
    const auto matches = [&](const std::string& name) {
      return ::fnmatch(pattern.c_str(), name.c_str(), FNM_PATHNAME) == 0;
    };
    if (std::none_of(names.begin(), names.end(), matches)) {
      throw std::logic_error("short_form.cpp asks for " + pattern + ", but there is no such case");
    }
    thinned_families.insert(family_of(pattern));
    std::copy_if(names.begin(), names.end(), std::inserter(matched, matched.end()), matches);
  }
  std::vector<std::string> chosen;
  std::copy_if(names.begin(), names.end(), std::back_inserter(chosen), [&](const auto& name) {
    return matched.count(name) != 0 || thinned_families.count(family_of(name)) == 0;
  });
  return chosen;
}

}  // namespace bench
