#pragma once

#include <cuferry/detail/compressed/contents.hpp>
#include <cuferry/detail/dispatch/completion.hpp>

#include <memory>
#include <utility>

CUFERRY_DETAIL_BEGIN

/// The completion of a store or a restore, whose bytes are known only once it has ended.
class compressed_completion final : public stream_completion {
 public:
  compressed_completion(std::shared_ptr<engine_state> owner, stream_place place,
                        std::shared_ptr<compressed_contents> contents, bool moves_reserved)
      : stream_completion(std::move(owner), place),
        contents_(std::move(contents)),
        moves_reserved_(moves_reserved) {}

 private:
  void complete_summary() override {
    // A restore follows its store, so the success of either shows that the store has run.
    contents_->mark_filled();
    summary.bytes = moves_reserved_ ? contents_->occupied_bytes() : contents_->stored_bytes();
  }

  std::shared_ptr<compressed_contents> contents_;
  bool moves_reserved_;
};

CUFERRY_DETAIL_END
