#include <catch2/catch_session.hpp>

#include "support/buffers.hpp"

int main(int argc, char** argv) {
  if (!support::has_gpu()) return support::exit_code_without_gpu();
  return Catch::Session().run(argc, argv);
}
