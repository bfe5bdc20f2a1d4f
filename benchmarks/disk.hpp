#pragma once

// What the file cases race: plain code, and the disk on its own.

#include <cstddef>
#include <filesystem>

#include "support/buffers.hpp"

namespace bench {

/// `cudaMemcpy` to fresh memory, `write` and `fsync`. Freeing the memory is not timed.
double plain_save(const std::filesystem::path& file, const support::buffer& device);

/// `mmap` and `cudaMemcpy`. Unmapping is not timed.
double plain_load(const std::filesystem::path& file, const support::buffer& device);

/// Direct I/O from eight threads, with no GPU. A write goes to a new file, and is synced.
double direct_write(const std::filesystem::path& file, std::size_t bytes);
double direct_read(const std::filesystem::path& file, std::size_t bytes);

/// Brings a file into the page cache.
void warm(const std::filesystem::path& file);

}  // namespace bench
