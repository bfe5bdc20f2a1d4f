#pragma once

#include "model/model.hpp"

/// A fixture for tests that change the modelled machine. It puts the usual one back.
struct changed_machine {
  changed_machine() = default;
  changed_machine(const changed_machine&) = delete;
  changed_machine& operator=(const changed_machine&) = delete;
  ~changed_machine() { model::settings() = usual; }

  const model::machine usual = model::settings();
};
