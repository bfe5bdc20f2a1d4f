#pragma once

#include <cuferry/core/owned.hpp>
#include <cuferry/detail/host/descriptor.hpp>
#include <cuferry/detail/host/open_file.hpp>
#include <cuferry/detail/host/save_order.hpp>

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <optional>
#include <string>
#include <utility>

CUFERRY_NAMESPACE_BEGIN
namespace detail {

/// Puts a new file in the place of a path's, all at once or not at all.
///
/// The new file has no name until then, so that even a killed process leaves nothing behind. Where
/// the file system can't do that, it has a hidden one.
class replacement {
 public:
  /// Null if the path leads to something that can't be replaced: a device, or by way of `/proc` a
  /// file that has no name.
  static owned<replacement> of(const file_label& label, const std::filesystem::path& path) {
    // The kernel follows the links first, because it may forbid that.
    struct stat found{};
    const bool exists = ::stat(path.c_str(), &found) == 0;
    label.check(exists || errno == ENOENT, "opening");
    if (exists && !S_ISREG(found.st_mode)) return nullptr;
    const std::filesystem::path target = follow_links(label, path);
    // A link count of zero alone may just be another save's rename.
    const bool nameless = exists && found.st_nlink == 0 && target != path &&
                          target.native().find(" (deleted)") != std::string::npos;
    return nameless ? nullptr : owned<replacement>(new replacement(label, target));
  }

  /// `target` is no symbolic link.
  replacement(file_label name, const std::filesystem::path& target) : label_(std::move(name)) {
    name_ = target.filename().string();
    if (name_.empty()) label_.fail("creating", target.empty() ? ENOENT : EISDIR);
    const std::string parent = target.has_parent_path() ? target.parent_path().string() : ".";
    // Held open, because the program may change its working directory meanwhile.
    directory_ = descriptor::open(AT_FDCWD, parent, O_PATH | O_DIRECTORY);
    label_.check(directory_.is_open(), "opening the directory of");
    look_at_old_file();
    // Renaming would need only the directory's permission.
    label_.check(
        ::faccessat(directory_.get(), name_.c_str(), W_OK, AT_EACCESS) == 0 || errno == ENOENT,
        "replacing");
  }

  replacement(const replacement&) = delete;
  replacement& operator=(const replacement&) = delete;

  ~replacement() {
    if (!temporary_.empty()) ::unlinkat(directory_.get(), temporary_.c_str(), 0);
  }

  /// The same for all paths that lead to this place.
  [[nodiscard]] save_target target() const {
    struct stat directory{};
    label_.check(::fstat(directory_.get(), &directory) == 0, "opening the directory of");
    return {directory.st_dev, directory.st_ino, name_};
  }

  descriptor create() {
    // Until it has the old file's permissions, nobody else may open it.
    const mode_t mode = old_ ? 0600 : 0666;
    descriptor file = descriptor::open(directory_.get(), ".", O_TMPFILE | O_WRONLY, mode);
    if (file.is_open() && ::access(descriptor::path_of(file.get()).c_str(), F_OK) == 0) return file;
    take_temporary_name([&](const std::string& name) {
      descriptor named =
          descriptor::open(directory_.get(), name, O_CREAT | O_EXCL | O_WRONLY, mode);
      if (!named.is_open()) return false;
      file = std::move(named);
      return true;
    });
    return file;
  }

  /// If it throws before the rename, the old file is as it was.
  void commit(open_file& file, bool sync) {
    look_at_old_file();
    if (old_) inherit_permissions(file.get(), *old_);
    if (sync) file.sync();
    // Only a directory that can be read can be synced.
    const descriptor readable = descriptor::open(directory_.get(), ".", O_RDONLY | O_DIRECTORY);
    label_.check(readable.is_open() || errno == EACCES, "opening the directory of");
    if (temporary_.empty()) {
      take_temporary_name([&, self = descriptor::path_of(file.get())](const std::string& name) {
        return ::linkat(AT_FDCWD, self.c_str(), directory_.get(), name.c_str(),
                        AT_SYMLINK_FOLLOW) == 0;
      });
      // Some file systems keep no record of a file that has no name, even if it is synced.
      if (sync) file.sync();
    }
    if (!sync) file.close();
    label_.check(
        ::renameat(directory_.get(), temporary_.c_str(), directory_.get(), name_.c_str()) == 0,
        "replacing");
    temporary_.clear();
    if (!sync) return;
    const int status = uninterrupted(
        [&] { return readable.is_open() ? ::fsync(readable.get()) : ::syncfs(file.get()); });
    label_.check(status == 0 || errno == EINVAL, "syncing the directory of");
  }

 private:
  /// Also follows a link to a file that doesn't exist yet.
  static std::filesystem::path follow_links(const file_label& label, std::filesystem::path path) {
    constexpr int most_links = 40;
    for (int links = 0; links <= most_links; ++links) {
      std::error_code not_a_link;
      const std::filesystem::path next = std::filesystem::read_symlink(path, not_a_link);
      if (not_a_link) return path;
      path = path.parent_path() / next;
    }
    label.fail("following", ELOOP);
  }

  void look_at_old_file() {
    struct stat found{};
    if (::fstatat(directory_.get(), name_.c_str(), &found, 0) == 0 && S_ISREG(found.st_mode))
      old_ = found;
  }

  template <class Create>
  void take_temporary_name(const Create& create) {
    static std::atomic<unsigned> count{0};
    for (;;) {
      std::string name =
          ".cuferry-" + std::to_string(::getpid()) + "-" + std::to_string(count++) + ".tmp";
      if (create(name)) {
        temporary_ = std::move(name);
        return;
      }
      label_.check(errno == EEXIST, "creating");
    }
  }

  void inherit_permissions(int file, const struct stat& old) const {
    mode_t mode = old.st_mode & ALLPERMS;
    const bool same_group = ::fchown(file, old.st_uid, old.st_gid) == 0 ||
                            ::fchown(file, static_cast<uid_t>(-1), old.st_gid) == 0;
    // Another group must gain nothing that everybody didn't have.
    if (!same_group) mode &= ~mode_t{S_IRWXG} | (mode & S_IRWXO) << 3;

    constexpr const char* acl = "system.posix_acl_access";
    const std::string old_path = descriptor::path_of(directory_.get()) + "/" + name_;
    std::string list(64 * kib, '\0');
    if (const ssize_t size = ::getxattr(old_path.c_str(), acl, list.data(), list.size());
        size > 0) {
      label_.check(::fsetxattr(file, acl, list.data(), static_cast<std::size_t>(size), 0) == 0,
                   "keeping the permissions of");
    } else {
      ::fremovexattr(file, acl);
    }
    // A file system without permissions refuses to change them, but then they are the same.
    struct stat now{};
    if (::fstat(file, &now) == 0 && (now.st_mode & ALLPERMS) == mode) return;
    label_.check(::fchmod(file, mode) == 0, "keeping the permissions of");
  }

  file_label label_;
  descriptor directory_;
  std::string name_;
  std::string temporary_;
  std::optional<struct stat> old_;
};

}  // namespace detail
CUFERRY_NAMESPACE_END
