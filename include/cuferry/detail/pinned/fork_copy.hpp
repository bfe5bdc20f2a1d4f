#pragma once

#include <cuferry/detail/common/arithmetic.hpp>
#include <cuferry/detail/os/pages.hpp>
#include <cuferry/detail/os/process.hpp>

#include <pthread.h>
#include <sys/mman.h>

#include <cstddef>
#include <cstring>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <new>
#include <utility>

CUFERRY_DETAIL_BEGIN

/// Calls `visit` for each part of `block` that the program is using. It must not throw.
using parts_in_use =
    std::function<void(address_range block, const std::function<void(address_range)>& visit)>;

inline void all_of_block(address_range block, const std::function<void(address_range)>& visit) {
  visit(block);
}

/// While this object lives, a forked child gets a copy of a block from `map_unshared_pages`.
///
/// Such a block is left out of the child, because copy-on-write could move the parent to new pages
/// while the device goes on using the old ones. So the thread that forks copies the parts that are
/// in use just before the fork, and the child moves that copy to the block's address.
///
/// A fork handler has no way to fail, so the room for the copy is mapped from the start. It takes
/// addresses, but no memory outside a fork.
class fork_copy {
 public:
  /// @throws error if there is no room for the copy.
  fork_copy(address_range block, parts_in_use parts) {
    entry added{block, std::move(parts), map_pages(block.end - block.start)};
    added.discard_copy();
    const std::scoped_lock lock(all_.mutex);
    own_ = all_.blocks.insert(all_.blocks.end(), std::move(added));
  }

  fork_copy(const fork_copy&) = delete;
  fork_copy& operator=(const fork_copy&) = delete;

  ~fork_copy() {
    const std::scoped_lock lock(all_.mutex);
    all_.blocks.erase(own_);
  }

 private:
  struct entry {
    /// Gives the copy's pages back. After `mlockall` they are locked, and even new ones are filled.
    void discard_copy() const {
      ::munlock(copy.get(), copy.get_deleter().bytes);
      ::madvise(copy.get(), copy.get_deleter().bytes, MADV_DONTNEED);
    }

    address_range block;
    parts_in_use parts;
    mapping copy;  ///< Holds the child's copy during a fork, and is untouched otherwise.
  };

  struct registry {
    /// Guards `blocks`. It is held throughout a fork, so that no block is unmapped meanwhile.
    std::mutex mutex;
    std::list<entry> blocks;
  };

  static registry& all_blocks() {
    static registry* const all = [] {
      auto made = std::make_unique<registry>();
      if (::pthread_atfork(before_fork, in_parent, in_child) != 0) throw std::bad_alloc();
      return made.release();
    }();
    return *all;
  }

  static void before_fork() noexcept {
    all_blocks().mutex.lock();
    for (entry& each : all_blocks().blocks) {
      each.parts(each.block, [&](address_range part) {
        std::memcpy(each.copy.get() + (part.start - each.block.start), pointer_to(part.start),
                    part.end - part.start);
      });
    }
  }

  static void in_parent() noexcept {
    for (const entry& each : all_blocks().blocks) each.discard_copy();
    all_blocks().mutex.unlock();
  }

  static void in_child() noexcept {
    for (entry& each : all_blocks().blocks) {
      const std::size_t bytes = each.copy.get_deleter().bytes;
      ::mremap(each.copy.release(), bytes, bytes, MREMAP_MAYMOVE | MREMAP_FIXED,
               pointer_to(each.block.start));
    }
    // The blocks are ordinary memory now, which the child's own children inherit. A child never
    // destroys pinned memory, so nothing uses the entries again.
    all_blocks().blocks.clear();
    all_blocks().mutex.unlock();
  }

  // Another binary, whose `all_blocks` is a different registry, may destroy this object. So the
  // object remembers the registry that it is in.
  registry& all_ = all_blocks();
  std::list<entry>::iterator own_;
};

CUFERRY_DETAIL_END
