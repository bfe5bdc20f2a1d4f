#include "files.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <string>
#include <system_error>

namespace support {

namespace fs = std::filesystem;

scratch_directory::scratch_directory(const fs::path& parent) {
  std::string name = (fs::absolute(parent) / "cuferry-XXXXXX").string();
  if (::mkdtemp(name.data()) == nullptr)
    throw std::system_error(errno, std::generic_category(), name);
  path_ = name;
}

scratch_directory::~scratch_directory() {
  std::error_code ignored;
  fs::permissions(path_, fs::perms::owner_all, ignored);
  fs::remove_all(path_, ignored);
}

std::size_t scratch_directory::file_count() const {
  return static_cast<std::size_t>(std::distance(fs::directory_iterator(path_), {}));
}

opened::opened(const fs::path& file, int flags) : number_(::open(file.c_str(), flags, 0644)) {
  if (number_ < 0) throw std::system_error(errno, std::generic_category(), file.string());
}

opened::~opened() { ::close(number_); }

void put_file(const fs::path& file, const std::vector<std::byte>& bytes) {
  std::ofstream out(file, std::ios::binary);
  out.exceptions(std::ios::failbit | std::ios::badbit);
  out.write(reinterpret_cast<const char*>(bytes.data()),
            static_cast<std::streamsize>(bytes.size()));
  out.close();
}

std::vector<std::byte> file_contents(const fs::path& file) {
  std::vector<std::byte> bytes(fs::file_size(file));
  std::ifstream in(file, std::ios::binary);
  in.exceptions(std::ios::failbit | std::ios::badbit);
  in.read(reinterpret_cast<char*>(bytes.data()), static_cast<std::streamsize>(bytes.size()));
  return bytes;
}

void evict(const fs::path& file) {
  const opened open(file, O_RDONLY);
  ::fdatasync(open.get());
  ::posix_fadvise(open.get(), 0, 0, POSIX_FADV_DONTNEED);
}

}  // namespace support
