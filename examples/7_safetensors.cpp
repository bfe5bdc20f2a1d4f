// Saves a model's tensors from the GPU as a .safetensors file, and loads them again.
//
//     7_safetensors [path]

#include <cuferry/cuferry.hpp>

#include <cuda/std/span>

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>
#include <string>
#include <vector>

namespace {

struct matrix {
  std::string name;
  std::size_t rows;
  std::size_t columns;
  cuda::std::span<float> device;
};

/// Element `index` of tensor `number`.
float weight(std::size_t number, std::size_t index) {
  return static_cast<float>(number) + static_cast<float>(index % 1021) / 1024;
}

/// The length of a JSON table of the tensors, as 64 bits, and then that table.
std::string header_of(const std::vector<matrix>& model) {
  std::string table;
  std::size_t end = 0;
  for (const matrix& each : model) {
    table += (table.empty() ? "{\"" : ",\"") + each.name + R"(":{"dtype":"F32","shape":[)" +
             std::to_string(each.rows) + "," + std::to_string(each.columns) +
             R"(],"data_offsets":[)" + std::to_string(end) + ",";
    end += each.device.size_bytes();
    table += std::to_string(end) + "]}";
  }
  table += "}";
  table.resize((table.size() + 7) / 8 * 8, ' ');
  const std::uint64_t length = table.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + table;
}

cuferry::file_options with_progress_bar(const char* label) {
  cuferry::file_options options;
  options.progress = [label](std::uint64_t done, std::uint64_t total) {
    const std::string bar(done * 40 / total, '#');
    std::fprintf(stderr, "\r%s [%-40s]%s", label, bar.c_str(), done == total ? "\n" : "");
  };
  return options;
}

}  // namespace

int main(int argc, char** argv) try {
  const char* const path = argc > 1 ? argv[1] : "model.safetensors";
  std::vector<matrix> model{
      {"embedding", 4001, 768, {}}, {"layer.bias", 1, 768, {}}, {"layer.weight", 768, 768, {}}};
  for (std::size_t number = 0; number < model.size(); ++number) {
    const std::size_t count = model[number].rows * model[number].columns;
    void* memory = nullptr;
    if (cudaMalloc(&memory, count * sizeof(float)) != cudaSuccess) {
      throw std::runtime_error("found no device memory");
    }
    model[number].device = {static_cast<float*>(memory), count};
    // The values are made in pinned memory, with no copy of the tensor on the host.
    std::size_t index = 0;
    cuferry::upload_chunks(
        [&](float* data, std::size_t size) {
          for (std::size_t i = 0; i < size; ++i) data[i] = weight(number, index++);
        },
        model[number].device);
  }

  // The header is host memory, and goes into the same file.
  std::string header = header_of(model);
  std::vector<cuferry::file_entry> entries{{header.data(), 0, header.size()}};
  for (const matrix& each : model) {
    const std::uint64_t offset = entries.back().offset + entries.back().bytes;
    entries.push_back({each.device.data(), offset, each.device.size_bytes()});
  }
  cuferry::write_file(path, entries, {}, with_progress_bar("Saving "));

  for (const matrix& each : model)
    cudaMemsetAsync(each.device.data(), 0, each.device.size_bytes(), nullptr);
  cuferry::read_file(path, entries, {}, with_progress_bar("Loading"));

  std::size_t wrong = 0;
  for (std::size_t number = 0; number < model.size(); ++number) {
    std::size_t index = 0;
    cuferry::download_chunks(model[number].device, [&](const float* data, std::size_t size) {
      for (std::size_t i = 0; i < size; ++i) wrong += data[i] != weight(number, index++) ? 1 : 0;
    });
    cudaFree(model[number].device.data());
  }
  std::printf("%s holds %zu tensors, with %zu wrong values.\n", path, model.size(), wrong);
  return wrong == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
} catch (const std::exception& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return EXIT_FAILURE;
}
