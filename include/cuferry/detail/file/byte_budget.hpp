#pragma once

#include <cuferry/detail/common/macros.hpp>

#include <atomic>
#include <cstddef>
#include <memory>

CUFERRY_DETAIL_BEGIN

/// Hands out shares of a limited amount, such as bytes of memory. Any thread may take a share or
/// destroy one, which gives it back. The budget must outlive its shares.
class byte_budget {
  struct give_back {
    std::size_t bytes;
    void operator()(byte_budget* budget) const { budget->used_ -= bytes; }
  };

 public:
  using share = std::unique_ptr<byte_budget, give_back>;

  explicit byte_budget(std::size_t bytes) : limit(bytes) {}

  /// Takes a share of `bytes`, or returns null if too little is left.
  share try_take(std::size_t bytes) {
    std::size_t used = used_;
    while (bytes <= limit - used) {
      if (used_.compare_exchange_weak(used, used + bytes)) return {this, give_back{bytes}};
    }
    return {};
  }

  const std::size_t limit;

 private:
  std::atomic<std::size_t> used_{0};
};

CUFERRY_DETAIL_END
