#pragma once

// Processes of `workload_runner`, for workloads that need a whole process to be set up their way.

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "workloads.hpp"

namespace bench {

/// A program that was built beside this one, quoted for the shell.
std::string sibling(const char* name);

/// What a runner reads from the socket that is its standard input. It answers each request with
/// the times of its calls, and sends an empty answer first, when it is ready.
struct request {
  enum class action { run_ours, run_raw, verify };

  action wanted;
  workload work;
  double seconds;
};

/// Returns nothing once the other end has closed the socket.
std::optional<request> receive_request(int socket);
void send_answer(int socket, const samples& times);

struct runner_setup {
  int processes = 1;
  std::optional<int> cpus{};    ///< How many CPUs each process is bound to.
  std::string shell_command{};  ///< What the process runs just before it becomes a runner.
  std::string role{};           ///< The runner's argument.
};

/// Runners that live until this is destroyed. One that fails, or is silent for a minute, makes
/// the call that needs its answer throw.
class runners {
 public:
  /// Returns when all of them are ready.
  explicit runners(const runner_setup& setup);
  runners(const runners&) = delete;
  runners& operator=(const runners&) = delete;
  ~runners() { stop(); }

  /// All runners have their stretches of a contender at the same time, so that raw never runs
  /// beside cuferry. Their times are pooled.
  [[nodiscard]] matchup running(const workload& work) const;

 private:
  struct process {
    pid_t id;
    int socket;
  };

  void start(const runner_setup& setup);
  void stop() const;
  [[nodiscard]] samples ask(const request& message) const;
  [[nodiscard]] samples answers() const;

  std::vector<process> processes_;
};

}  // namespace bench
