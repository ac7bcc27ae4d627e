// What kvtrain.rendezvous needs in order to start a job under another launcher.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <sodium.h>
#include <sys/wait.h>

#include <array>
#include <chrono>
#include <cstdlib>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "kvstore/job/environment.h"
#include "kvstore/job/private_secret.h"
#include "python/native/bindings.h"
#include "scheduler/job_shape.h"

namespace kvtrain::python {
namespace {

// A failed job's scheduler gives each process the cause with its next heartbeat.
constexpr Duration kTimeToReportFailure = std::chrono::seconds(3);

const unsigned char* UnsignedData(const nb::bytes& bytes) {
  return static_cast<const unsigned char*>(bytes.data());
}

// An X25519 key pair for libsodium's sealed boxes. Its secret half never leaves the object.
class KeyPair {
 public:
  KeyPair() {
    if (sodium_init() < 0) throw std::runtime_error("libsodium failed to start");
    crypto_box_keypair(public_.data(), secret_.data());
  }

  nb::bytes public_key() const { return nb::bytes(public_.data(), public_.size()); }

  // Returns nothing if the box was not sealed for this pair.
  std::optional<nb::bytes> Open(const nb::bytes& box) const {
    if (box.size() <= crypto_box_SEALBYTES) return std::nullopt;
    std::vector<unsigned char> message(box.size() - crypto_box_SEALBYTES);
    if (crypto_box_seal_open(message.data(), UnsignedData(box), box.size(), public_.data(),
                             secret_.data()) != 0) {
      return std::nullopt;
    }
    return nb::bytes(message.data(), message.size());
  }

 private:
  std::array<unsigned char, crypto_box_PUBLICKEYBYTES> public_{};
  std::array<unsigned char, crypto_box_SECRETKEYBYTES> secret_{};
};

nb::bytes SealFor(const nb::bytes& public_key, const nb::bytes& message) {
  std::vector<unsigned char> box(message.size() + crypto_box_SEALBYTES);
  if (public_key.size() != crypto_box_PUBLICKEYBYTES || sodium_init() < 0 ||
      crypto_box_seal(box.data(), UnsignedData(message), message.size(),
                      UnsignedData(public_key)) != 0) {
    throw std::invalid_argument("that is no public key");
  }
  return nb::bytes(box.data(), box.size());
}

// Another thread may reap the children meanwhile, and a forked process has none of them.
void AwaitChildren(const std::vector<pid_t>& children, bool has_failed) {
  const Time deadline = has_failed ? Clock::now() + kTimeToReportFailure : kNever;
  for (const pid_t child : children) {
    while (waitpid(child, nullptr, WNOHANG) == 0 && Clock::now() < deadline) {
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
  }
}

// Unlike Python's exit handlers, this one knows the exit status, and runs after the store's.
void AwaitChildrenAtExit(const std::vector<pid_t>& children) {
  on_exit(
      [](int status, void* argument) {
        const std::unique_ptr<std::vector<pid_t>> owned(static_cast<std::vector<pid_t>*>(argument));
        AwaitChildren(*owned, status != 0);
      },
      new std::vector<pid_t>(children));
}

}  // namespace

void BindRendezvous(nb::module_& module) {
  nb::class_<KeyPair>(module, "KeyPair")
      .def(nb::init<>())
      .def_prop_ro("public_key", &KeyPair::public_key)
      .def("open", &KeyPair::Open);
  module.def("seal_for", SealFor);
  module.attr("DEFAULT_PARTITIONS") = JobShape().partitions;
  module.def("given_secret", [] { return CallForValue(ReadEnvironment).secret; });
  module.def("private_secret", [] { return CallForValue(PrivateSecret); });
  module.def("default_timeout", [] { return Seconds(CallForValue(ReadEnvironment).timeout); });
  module.def("await_children", [](const std::vector<pid_t>& children, bool has_failed) {
    WithoutGil([&] { AwaitChildren(children, has_failed); });
  });
  module.def("await_children_at_exit", AwaitChildrenAtExit);
}

}  // namespace kvtrain::python
