#include "kvstore/client/operation.h"

#include "kvstore/base/status.h"

namespace kvtrain {

void Operation::Reset(proto::Request::Action new_action, Key* new_key) {
  action = new_action;
  key = new_key;
  priority = 0;
  push.reset();
  pull.reset();
  parts.clear();
  frees_payload = false;
  encode.reset();
  output_device = nullptr;
  bytes_saved = 0;
  detached = false;
  status = absl::OkStatus();
  done = false;
}

void Operation::AddPartForEachPartition(size_t partitions) {
  for (uint32_t partition = 0; partition < partitions; ++partition) parts.push_back({partition});
}

void Operation::Describe(proto::Request& request) const {
  request.set_action(action);
  request.set_generation(generation);
  request.set_round(round);
  if (key == nullptr) {
    request.set_closed(control.closed);
    request.set_task(control.task);
    if (action == proto::Request::ADMIT) *request.mutable_admission() = *control.admission;
    if (action == proto::Request::REPORT_SAVE) *request.mutable_outcome() = control.outcome;
    return;
  }
  request.set_key(key->layout.name());
  if (action == proto::Request::DECLARE || action == proto::Request::INIT ||
      action == proto::Request::REPLACE) {
    *request.mutable_spec() = key->layout.spec();
  }
  if (push) ToProto(*push, *request.mutable_push());
  if (pull) ToProto(*pull, *request.mutable_pull());
}

std::string Operation::Label() const {
  switch (action) {
    case proto::Request::EXCHANGE:
      if (key->layout.is_gather()) return key->layout.Label();
      return (push ? "a push to " : "a pull of ") + key->layout.Label();
    case proto::Request::STAGE:
      return "a staged gradient of " + key->layout.Label();
    case proto::Request::WRITE:
      return "a write to " + key->layout.Label();
    case proto::Request::CONFIGURE:
      return "the optimizer of " + key->layout.Label();
    case proto::Request::BARRIER:
      return "a barrier";
    case proto::Request::JOIN:
      return "a join";
    case proto::Request::LEAVE:
      return "a close";
    case proto::Request::REQUEST_ADMISSION:
    case proto::Request::ADMIT:
      return "the entry of a restarted worker";
    case proto::Request::USE_FILES:
    case proto::Request::LOAD:
    case proto::Request::REQUEST_SAVE:
    case proto::Request::REPORT_SAVE:
    case proto::Request::POLL_SAVE:
    case proto::Request::WATCH_SAVE:
      return "a save or a load";
    default:
      return "the init of " + key->layout.Label();
  }
}

absl::Status Operation::FollowCodec(const proto::Reply& reply) const {
  if (!reply.has_codec() || !pull->wants_codec) return absl::OkStatus();
  KVTRAIN_ASSIGN(const Codec codec, FromProto(reply.codec()));
  key->job_compression->Set(codec);
  return absl::OkStatus();
}

absl::Status Operation::Absorb(const Part& /*part*/, const proto::Reply& /*reply*/,
                               const Bytes& /*frame*/) {
  return absl::OkStatus();
}

}  // namespace kvtrain
