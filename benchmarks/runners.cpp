#include "runners.hpp"

#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <filesystem>
#include <stdexcept>
#include <system_error>
#include <type_traits>

#include "busy_cpus.hpp"

namespace bench {
namespace {

static_assert(std::is_trivially_copyable_v<request>, "a request is sent as its bytes");

constexpr timeval longest_silence{60, 0};

void send_bytes(int socket, const void* data, std::size_t bytes) {
  if (::send(socket, data, bytes, MSG_NOSIGNAL) != static_cast<ssize_t>(bytes)) {
    throw std::runtime_error("the other process has gone");
  }
}

bool receive_bytes(int socket, void* data, std::size_t bytes) {
  return bytes == 0 || ::recv(socket, data, bytes, MSG_WAITALL) == static_cast<ssize_t>(bytes);
}

samples receive_answer(int socket) {
  std::size_t count = 0;
  if (receive_bytes(socket, &count, sizeof count)) {
    samples times(count);
    if (receive_bytes(socket, times.data(), count * sizeof(double))) return times;
  }
  throw std::runtime_error("a workload_runner failed or hung");
}

}  // namespace

std::string sibling(const char* name) {
  return '"' + std::filesystem::read_symlink("/proc/self/exe").replace_filename(name).string() +
         '"';
}

std::optional<request> receive_request(int socket) {
  request message{};
  if (!receive_bytes(socket, &message, sizeof message)) return std::nullopt;
  return message;
}

void send_answer(int socket, const samples& times) {
  const std::size_t count = times.size();
  send_bytes(socket, &count, sizeof count);
  if (count != 0) send_bytes(socket, times.data(), count * sizeof(double));
}

runners::runners(const runner_setup& setup) {
  try {
    for (int i = 0; i < setup.processes; ++i) start(setup);
    static_cast<void>(answers());
  } catch (...) {
    stop();
    throw;
  }
}

matchup runners::running(const workload& work) const {
  const auto asking = [this, work](request::action wanted) -> stretch {
    return [=](double seconds) { return ask({wanted, work, seconds}); };
  };
  return {asking(request::action::run_ours), asking(request::action::run_raw),
          [verify = asking(request::action::verify)] { verify(0); }};
}

// A fork would write-protect this process's buffers, and later downloads would pay for the faults.
void runners::start(const runner_setup& setup) {
  std::string shell = "/bin/sh";
  std::string options = "-ec";
  std::string script =
      setup.shell_command + "\nexec " + sibling("workload_runner") + " " + setup.role;
  const std::array<char*, 4> arguments{shell.data(), options.data(), script.data(), nullptr};

  std::array<int, 2> sockets{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets.data()) != 0) {
    throw std::system_error(errno, std::generic_category(), "socketpair");
  }
  const auto [ours, theirs] = sockets;
  ::setsockopt(ours, SOL_SOCKET, SO_RCVTIMEO, &longest_silence, sizeof longest_silence);

  std::optional<confined_to> bound;
  if (setup.cpus) bound.emplace(*setup.cpus);
  posix_spawn_file_actions_t actions{};
  ::posix_spawn_file_actions_init(&actions);
  ::posix_spawn_file_actions_adddup2(&actions, theirs, STDIN_FILENO);
  pid_t id = 0;
  const int failure =
      ::posix_spawn(&id, shell.c_str(), &actions, nullptr, arguments.data(), environ);
  ::posix_spawn_file_actions_destroy(&actions);
  ::close(theirs);
  if (failure != 0) {
    ::close(ours);
    throw std::system_error(failure, std::generic_category(), "posix_spawn");
  }
  processes_.push_back({id, ours});
}

void runners::stop() const {
  // The end of its input tells a runner to exit, and its socket closes when it has done so.
  for (const process& one : processes_) ::shutdown(one.socket, SHUT_WR);
  for (const process& one : processes_) {
    std::byte unexpected{};
    if (::recv(one.socket, &unexpected, 1, 0) != 0) ::kill(one.id, SIGKILL);
    ::waitpid(one.id, nullptr, 0);
    ::close(one.socket);
  }
}

samples runners::ask(const request& message) const {
  for (const process& one : processes_) send_bytes(one.socket, &message, sizeof message);
  return answers();
}

samples runners::answers() const {
  samples all;
  try {
    for (const process& one : processes_) {
      const samples times = receive_answer(one.socket);
      all.insert(all.end(), times.begin(), times.end());
    }
  } catch (const std::runtime_error&) {
    // A late answer would be taken for that of the next request, so no runner may go on.
    for (const process& one : processes_) ::kill(one.id, SIGKILL);
    throw;
  }
  return all;
}

}  // namespace bench
