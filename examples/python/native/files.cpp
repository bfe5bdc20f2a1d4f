// cuferry's file calls on raw addresses. The Python layer checks the addresses.

#include "files.hpp"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <tuple>
#include <utility>
#include <vector>

#include "common.hpp"
#include "transfer.hpp"

namespace binding {
namespace {

/// Each entry is an address, an offset in the file and a number of bytes.
using entry_list = std::vector<std::tuple<address, std::uint64_t, std::size_t>>;

std::vector<cuferry::file_entry> file_entries(const entry_list& entries) {
  std::vector<cuferry::file_entry> result;
  result.reserve(entries.size());
  for (const auto& [data, offset, bytes] : entries) {
    result.push_back({pointer(data), offset, bytes});
  }
  return result;
}

/// A progress callback that runs Python's signal handlers, and then `report` unless that is None.
/// An exception from either cancels the file call, and comes out of it.
class python_progress {
 public:
  python_progress(nb::handle report, const released_gil& gil) : report_(report), gil_(&gil) {}

  void operator()(std::uint64_t done, std::uint64_t total) {
    // Taking the GIL can stall the transfer for milliseconds, so most reports are left out. The
    // last one never is, because it is the last chance to keep a save from replacing the old file.
    if (done != total && clock::now() < next_) return;
    gil_->interrupt([&] {
      if (PyErr_CheckSignals() != 0) throw nb::python_error();
      if (!report_.is_none()) report_(done, total);
    });
    next_ = clock::now() + interval;
  }

 private:
  using clock = std::chrono::steady_clock;
  static constexpr std::chrono::milliseconds interval{100};

  nb::handle report_;  // The caller of the file call keeps it alive.
  const released_gil* gil_;
  clock::time_point next_ = clock::now() + interval;
};

void write_file(const std::filesystem::path& path, const entry_list& entries, bool sync,
                address stream, nb::handle progress) {
  const released_gil without_gil;
  cuferry::file_options options;
  options.sync = sync;
  options.progress = python_progress(progress, without_gil);
  cuferry::write_file(path, file_entries(entries), on(stream), options);
}

void read_file(int descriptor, const entry_list& entries, address stream, nb::handle progress) {
  const released_gil without_gil;
  cuferry::file_options options;
  options.progress = python_progress(progress, without_gil);
  cuferry::read_file(descriptor, file_entries(entries), on(stream), options);
}

nb::object write_file_async(const std::filesystem::path& path, const entry_list& entries, bool sync,
                            address stream, nb::object keep_alive) {
  cuferry::file_options options;
  options.sync = sync;
  cuferry::transfer started;
  {
    const released_gil without_gil;
    started = cuferry::write_file_async(path, file_entries(entries), on(stream), options);
  }
  return make_transfer(std::move(started), std::move(keep_alive), true);
}

/// Waits for the process's earlier saves to `path`, as even a load of nothing does.
void wait_for_saves(const std::filesystem::path& path, address stream) {
  cuferry::read_file(path, std::vector<cuferry::file_entry>(), on(stream));
}

}  // namespace

void define_files(nb::module_& module) {
  module.def("write_file", write_file, nb::arg("path"), nb::arg("entries"), nb::arg("sync"),
             nb::arg("stream"), nb::arg("progress") = nb::none());
  module.def("read_file", read_file, nb::arg("descriptor"), nb::arg("entries"), nb::arg("stream"),
             nb::arg("progress") = nb::none());
  module.def("write_file_async", write_file_async);
  module.def("wait_for_saves", wait_for_saves, nb::call_guard<released_gil>());
}

}  // namespace binding
