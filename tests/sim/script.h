#pragma once

#include <deque>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "kvstore/client/catalog.h"

namespace kvtrain::sim {

// One call that a worker makes.
struct Call {
  std::function<Catalog::Prepared(Catalog&)> start;
  // Runs when the operation has completed.
  std::function<void(Operation&)> check;
  // Whether the worker then waits for all of its open operations.
  bool waits = false;
};

// A worker's calls, in order; a check may add more. The simulator adds a LEAVE if there is none.
struct Script {
  void Add(Call call) { calls.push_back(std::move(call)); }

  void DeclareKey(const std::string& name, const std::vector<float>& value) {
    Add({[=](Catalog& catalog) { return catalog.ClaimKey(name, value, {}); }, nullptr, true});
    Add({[=](Catalog& catalog) { return catalog.Init(name, value); }, nullptr, true});
  }

  void DeclareTable(const std::string& name, const TableOptions& options) {
    Add({[=](Catalog& catalog) { return catalog.ClaimTable(name, options); }, nullptr, true});
    Add({[=](Catalog& catalog) { return catalog.Init(name, {}); }, nullptr, true});
  }

  void Control(proto::Request::Action action, bool closed = false) {
    const auto start = [=](Catalog& catalog) {
      std::shared_ptr<Operation> operation = catalog.Control(action);
      operation->control.closed = closed;
      return operation;
    };
    Add({start, nullptr, true});
  }

  std::deque<Call> calls;
  // After its last call the worker gives up its rank, and sends no LEAVE.
  bool withdraws = false;
};

}  // namespace kvtrain::sim
