#include "dlpack.hpp"

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

namespace binding {
namespace {

imported dtypes_by_code("cuferry._dtypes", "FROM_DLPACK");

struct known_dtype {
  DLDataType code;
  nb::handle dtype;  ///< `FROM_DLPACK` keeps it alive.
};

const std::vector<known_dtype>& known_dtypes() {
  static std::vector<known_dtype> known;
  if (!known.empty()) return known;
  std::vector<known_dtype> listed;
  for (const auto [key, dtype] : nb::borrow<nb::dict>(dtypes_by_code.get())) {
    const DLDataType code{nb::cast<std::uint8_t>(key[0]), nb::cast<std::uint8_t>(key[1]),
                          nb::cast<std::uint16_t>(key[2])};
    listed.push_back({code, dtype});
  }
  known = std::move(listed);
  return known;
}

nb::object dtype_of(DLDataType given, const tensor_name& name) {
  for (const auto& [code, dtype] : known_dtypes()) {
    if (code.code == given.code && code.bits == given.bits && code.lanes == given.lanes) {
      return nb::borrow(dtype);
    }
  }
  nb::raise_type_error("%s has an unsupported dtype: DLPack's code %d, with %d x %d bits",
                       name.text().c_str(), given.code, given.lanes, given.bits);
}

int device_of(DLDevice device, const tensor_name& name) {
  if (device.device_type == kDLCPU || device.device_type == kDLCUDAHost) return host;
  if (device.device_type == kDLCUDA || device.device_type == kDLCUDAManaged) {
    return device.device_id;
  }
  throw nb::buffer_error((name.text() +
                          " is on neither the host nor a CUDA device, but DLPack's type " +
                          std::to_string(device.device_type))
                             .c_str());
}

tensor describe(const DLTensor& given, const tensor_name& name) {
  tensor made;
  made.name = name;
  made.device = device_of(given.device, name);
  made.dtype = dtype_of(given.dtype, name);
  made.item_bytes = std::size_t{given.dtype.bits} * given.dtype.lanes / 8;
  made.data = reinterpret_cast<address>(given.data) + given.byte_offset;
  made.axes.resize(static_cast<std::size_t>(given.ndim));
  std::size_t packed = 1;
  for (std::size_t i = made.axes.size(); i-- > 0;) {
    const auto extent = static_cast<std::size_t>(given.shape[i]);
    const auto step =
        given.strides != nullptr ? static_cast<std::size_t>(given.strides[i]) : packed;
    // CuPy divides a negative stride by the item size as unsigned. Wrapping around undoes that.
    made.axes[i] = {extent, static_cast<std::ptrdiff_t>(step * made.item_bytes)};
    packed *= extent;
  }
  if (made.data == 0 && packed != 0) {
    throw nb::buffer_error((name.text() + " has no memory of its own").c_str());
  }
  return made;
}

tensor describe(const DLManagedTensorVersioned& given, const tensor_name& name) {
  if (given.version.major != DLPACK_MAJOR_VERSION) {
    throw nb::buffer_error("only DLPack 0 and 1 are supported");
  }
  tensor made = describe(given.dl_tensor, name);
  // A write to a copy would be lost.
  made.writable =
      (given.flags & (DLPACK_FLAG_BITMASK_READ_ONLY | DLPACK_FLAG_BITMASK_IS_COPIED)) == 0;
  return made;
}

/// Returns a `View`, and whether the capsule is of a version that can grant writes. The capsule is
/// not consumed, so it keeps the memory alive and frees it.
nb::tuple read_capsule(nb::handle producer, const nb::capsule& capsule, const nb::str& name) {
  const bool versioned = PyCapsule_IsValid(capsule.ptr(), "dltensor_versioned") != 0;
  if (!versioned && PyCapsule_IsValid(capsule.ptr(), "dltensor") == 0) {
    throw nb::buffer_error("__dlpack__ returned a capsule that holds no tensor");
  }
  const tensor_name named{"", {}, name};
  tensor made = versioned
                    ? describe(*static_cast<DLManagedTensorVersioned*>(capsule.data()), named)
                    : describe(static_cast<DLManagedTensor*>(capsule.data())->dl_tensor, named);
  made.owner = nb::borrow(producer);
  made.memory = capsule;
  return nb::make_tuple(made.to_view(), versioned);
}

void release_export(void* exported) noexcept {
  auto* const managed = static_cast<DLManagedTensorVersioned*>(exported);
  if (managed->deleter != nullptr) managed->deleter(managed);
}

}  // namespace

const DLPackExchangeAPI* exchange_table_of(nb::handle type) {
  const char* const capsule_name = "dlpack_exchange_api";
  const nb::object capsule = nb::getattr(type, "__dlpack_c_exchange_api__", nb::none());
  if (PyCapsule_IsValid(capsule.ptr(), capsule_name) == 0) return nullptr;
  const auto* header =
      static_cast<DLPackExchangeAPIHeader*>(PyCapsule_GetPointer(capsule.ptr(), capsule_name));
  while (header != nullptr && header->version.major != DLPACK_MAJOR_VERSION) {
    header = header->prev_api;
  }
  return reinterpret_cast<const DLPackExchangeAPI*>(header);
}

tensor borrow_by_table(const DLPackExchangeAPI& table, nb::handle object, const tensor_name& name) {
  DLManagedTensorVersioned* managed = nullptr;
  if (table.managed_tensor_from_py_object_no_sync(object.ptr(), &managed) != 0) {
    nb::python_error cause;
    nb::raise_from(cause, PyExc_BufferError, "%s can't be exported, as it has no strided memory",
                   name.text().c_str());
  }
  nb::capsule exported(managed, release_export);
  tensor made = describe(*managed, name);
  made.owner = nb::borrow(object);
  made.memory = std::move(exported);
  if (!made.on_host()) {
    void* stream = nullptr;
    if (table.current_work_stream(kDLCUDA, made.device, &stream) != 0) throw nb::python_error();
    made.stream = reinterpret_cast<address>(stream);
  }
  return made;
}

bool is_dlpack_dtype(nb::handle dtype) {
  const std::vector<known_dtype>& known = known_dtypes();
  return std::any_of(known.begin(), known.end(),
                     [&](const known_dtype& each) { return each.dtype.is(dtype); });
}

void define_dlpack(nb::module_& module) { module.def("read_capsule", read_capsule); }

}  // namespace binding
