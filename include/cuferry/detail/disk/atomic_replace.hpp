#pragma once

#include <cuferry/detail/disk/descriptor.hpp>
#include <cuferry/detail/disk/file_attributes.hpp>
#include <cuferry/detail/disk/file_region.hpp>
#include <cuferry/detail/disk/mounts.hpp>
#include <cuferry/detail/disk/open_file.hpp>
#include <cuferry/detail/disk/temporary_name.hpp>

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <utility>

CUFERRY_DETAIL_BEGIN

/// Replaces the file at a path by a new one, all at once or not at all.
///
/// The new file has no name until it is complete, so that a killed process leaves nothing behind.
/// Where the file system has no unnamed files, the new file has a `temporary_name` from the start.
class replacement {
 public:
  /// Null if the path leads to something that can't be replaced: a device, or by way of `/proc` a
  /// file that has no name.
  static std::unique_ptr<replacement> of(const file_label& label,
                                         const std::filesystem::path& path) {
    // `stat` comes before `follow_links`, so that the kernel can refuse a link that this process is
    // forbidden to follow.
    struct stat found{};
    const bool exists = ::stat(path.c_str(), &found) == 0;
    label.check(exists || errno == ENOENT, "opening");
    if (exists && !S_ISREG(found.st_mode)) return nullptr;
    const std::filesystem::path target = follow_links(label, path);
    // A link count of zero is not enough to tell, because another save may just have renamed its
    // file over this one.
    const bool nameless = exists && found.st_nlink == 0 && target != path &&
                          target.native().find(" (deleted)") != std::string::npos;
    return nameless ? nullptr : std::make_unique<replacement>(label, target);
  }

  /// The name that a save to `path` would replace. Empty if there can be no such save.
  static std::optional<file_region> region_of(const file_label& label,
                                              const std::filesystem::path& path) {
    const std::filesystem::path target = follow_links(label, path);
    struct stat directory{};
    if (!target.has_filename() || ::stat(parent_of(target).c_str(), &directory) != 0) return {};
    return file_region(directory, target.filename().string());
  }

  /// `target` must not be a symbolic link.
  replacement(file_label name, const std::filesystem::path& target)
      : label_(std::move(name)),
        name_(target.filename().string()),
        directory_(open_parent(label_, target)),
        temporary_(label_, directory_.get(), name_) {
    look_at_old_file();
    // A rename needs only the directory's permission, so without this check a save could replace a
    // read-only file.
    label_.check(
        ::faccessat(directory_.get(), name_.c_str(), W_OK, AT_EACCESS) == 0 || errno == ENOENT,
        "replacing");
    refuse_mount_point();
  }

  [[nodiscard]] file_region region() const {
    struct stat directory{};
    label_.check(::fstat(directory_.get(), &directory) == 0, "opening the directory of");
    return {directory, name_};
  }

  descriptor create() {
    // Leftovers are removed first, because the new file may need their disk space.
    temporary_.remove_leftovers();
    // Until the new file has the old file's permissions, nobody else may open it.
    const mode_t mode = old_ ? 0600 : 0666;
    descriptor file = descriptor::open(directory_.get(), ".", O_TMPFILE | O_WRONLY, mode);
    if (file.is_open() && ::access(descriptor::path_of(file.get()).c_str(), F_OK) == 0) return file;
    return temporary_.create(mode);
  }

  /// Gives the finished `file` the old file's attributes, and renames it over the target. If this
  /// throws before the rename, the old file is as it was.
  void commit(open_file& file, bool sync) {
    look_at_old_file();
    if (old_) {
      const std::string old_path = descriptor::path_of(directory_.get()) + "/" + name_;
      // The attributes come first, while the new file is still ours to change.
      inherit_extended_attributes(label_, file.get(), old_path);
      inherit_permissions(label_, file.get(), old_path, *old_);
    }
    if (sync) file.sync();
    // Only a directory that can be read can be synced.
    const descriptor readable = descriptor::open(directory_.get(), ".", O_RDONLY | O_DIRECTORY);
    label_.check(readable.is_open() || errno == EACCES, "opening the directory of");
    if (!temporary_.is_taken()) {
      temporary_.link(file.get());
      // Some file systems keep no record of a file that has no name, even if it is synced.
      if (sync) file.sync();
    }
    if (!sync) file.close();
    temporary_.rename_to(name_);
    if (!sync) return;
    const int status = uninterrupted(
        [&] { return readable.is_open() ? ::fsync(readable.get()) : ::syncfs(file.get()); });
    label_.check(status == 0 || errno == EINVAL, "syncing the directory of");
  }

 private:
  /// The path that a chain of symbolic links leads to, even if no file exists there yet.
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

  static std::string parent_of(const std::filesystem::path& target) {
    return target.has_parent_path() ? target.parent_path().string() : ".";
  }

  static descriptor open_parent(const file_label& label, const std::filesystem::path& target) {
    if (!target.has_filename()) label.fail("creating", target.empty() ? ENOENT : EISDIR);
    descriptor parent = descriptor::open(AT_FDCWD, parent_of(target), O_PATH | O_DIRECTORY);
    label.check(parent.is_open(), "opening the directory of");
    return parent;
  }

  void look_at_old_file() {
    struct stat found{};
    if (::fstatat(directory_.get(), name_.c_str(), &found, 0) == 0 && S_ISREG(found.st_mode))
      old_ = found;
  }

  /// Throws if the target is a mount point. The rename would fail too, but only after the whole
  /// file had been written.
  void refuse_mount_point() const {
    const descriptor old = descriptor::open(directory_.get(), name_, O_PATH | O_NOFOLLOW);
    if (!old.is_open() || mount_id(old.get()) == mount_id(directory_.get())) return;
    throw error(EBUSY, std::generic_category(),
                text("cuferry::%s: %s is a mount point, so it can't be replaced atomically; mount"
                     " its directory instead, or pass an open descriptor to write it in place",
                     label_.call.c_str(), label_.name.c_str()));
  }

  file_label label_;
  std::string name_;
  descriptor directory_;  // Held open, because the program may change its working directory.
  temporary_name temporary_;
  std::optional<struct stat> old_;
};

CUFERRY_DETAIL_END
