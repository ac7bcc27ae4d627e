#include "kernels/cpu/update.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "kernels/cpu/rows.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/update.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kvtrain::cpu::HWY_NAMESPACE {
namespace {

// One vector's worth of a row: its values (slot 0) and their state (the slots after it).
template <class D>
struct Lanes {
  using T = hn::TFromD<D>;
  using V = hn::Vec<D>;

  HWY_INLINE V Get(size_t slot) const { return hn::LoadU(D(), first + slot * width); }
  HWY_INLINE void Put(size_t slot, V value) const { hn::StoreU(value, D(), first + slot * width); }

  static HWY_INLINE V Of(double constant) { return hn::Set(D(), static_cast<T>(constant)); }
  static HWY_INLINE V Times(double constant, V value) { return hn::Mul(Of(constant), value); }

  // slot = keep * slot + take * value. State that only decays would end as a subnormal number,
  // which rounding preserves for ever and which makes every multiplication slow, so that is zeroed.
  HWY_INLINE V Blend(size_t slot, double keep, double take, V value) const {
    V mixed = hn::Add(Times(keep, Get(slot)), Times(take, value));
    mixed = hn::IfThenZeroElse(hn::Lt(hn::Abs(mixed), Of(std::numeric_limits<T>::min())), mixed);
    Put(slot, mixed);
    return mixed;
  }

  HWY_INLINE void Descend(double rate, V direction) const {
    Put(0, hn::Sub(Get(0), Times(rate, direction)));
  }

  HWY_INLINE V Decayed(double weight_decay, V gradient) const {
    return weight_decay == 0 ? gradient : hn::Add(gradient, Times(weight_decay, Get(0)));
  }

  template <typename Settings>
  static HWY_INLINE V Gradient(const Settings& settings, const T* sum) {
    const V gradient = Times(settings.rescale_grad, hn::LoadU(D(), sum));
    if (settings.clip_gradient == 0) return gradient;
    const V limit = Of(settings.clip_gradient);
    return hn::IfThenElse(hn::Gt(hn::Abs(gradient), limit), hn::CopySign(limit, gradient),
                          gradient);
  }

  T* first;
  size_t width;
};

struct Job {
  // Call it before each row, in order. A row's cache miss then overlaps the arithmetic of earlier
  // ones.
  HWY_INLINE void PrefetchAhead(size_t row) const {
    const size_t end = std::min(rows.size(), row + kRowsAhead + 1);
    for (size_t i = row == 0 ? 1 : row + kRowsAhead; i < end; ++i) PrefetchRow(rows[i], row_bytes);
  }

  double step;
  RowFormat format;
  const void* gradients;
  std::span<std::byte* const> rows;
  // Of the values and their state.
  size_t row_bytes = 0;
};

// Calls rule(lanes, gradient) over all of the job's values.
template <typename T, typename Settings, typename Rule>
HWY_INLINE void ApplyRule(const Settings& settings, const Job& job, const Rule& rule) {
  const size_t width = job.format.width;
  const T* sum = static_cast<const T*>(job.gradients);
  for (size_t r = 0; r < job.rows.size(); ++r) {
    job.PrefetchAhead(r);
    std::byte* const row = job.rows[r];
    ForEachVector<T>(width, [=](auto d, size_t i) HWY_ATTR {
      const Lanes<decltype(d)> lanes{reinterpret_cast<T*>(row) + i, width};
      rule(lanes, lanes.Gradient(settings, sum + i));
    });
    sum += width;
  }
}

template <typename T>
void Step(optim::SGD sgd, const Job& job) {
  const double take = job.step == 1 ? 1 : 1 - sgd.dampening;
  ApplyRule<T>(sgd, job, [=](auto x, auto gradient) HWY_ATTR {
    gradient = x.Decayed(sgd.weight_decay, gradient);
    if (sgd.momentum != 0) {
      const auto velocity = x.Blend(1, sgd.momentum, take, gradient);
      gradient = sgd.nesterov ? hn::Add(gradient, x.Times(sgd.momentum, velocity)) : velocity;
    }
    x.Descend(sgd.lr, gradient);
  });
}

template <typename T, typename Settings>
void StepAdam(Settings adam, bool decoupled, const Job& job) {
  const double rate = adam.lr / (1 - std::pow(adam.beta1, job.step));
  const double unbias = 1 / std::sqrt(1 - std::pow(adam.beta2, job.step));
  const double eps = job.format.sparse ? adam.eps * unbias : adam.eps;
  ApplyRule<T>(adam, job, [=](auto x, auto gradient) HWY_ATTR {
    if (decoupled) {
      x.Put(0, x.Times(1 - adam.lr * adam.weight_decay, x.Get(0)));
    } else {
      gradient = x.Decayed(adam.weight_decay, gradient);
    }
    const auto mean = x.Blend(1, adam.beta1, 1 - adam.beta1, gradient);
    auto square = x.Blend(2, adam.beta2, 1 - adam.beta2, hn::Mul(gradient, gradient));
    if (adam.amsgrad) {
      square = hn::IfThenElse(hn::Gt(x.Get(3), square), x.Get(3), square);
      x.Put(3, square);
    }
    x.Descend(rate, hn::Div(mean, hn::Add(x.Times(unbias, hn::Sqrt(square)), x.Of(eps))));
  });
}

template <typename T>
void Step(const optim::Adam& adam, const Job& job) {
  StepAdam<T>(adam, /*decoupled=*/false, job);
}

template <typename T>
void Step(const optim::AdamW& adam, const Job& job) {
  StepAdam<T>(adam, /*decoupled=*/true, job);
}

template <typename Settings>
double DecayedRate(const Settings& adagrad, const Job& job) {
  return adagrad.lr / (1 + (job.step - 1) * adagrad.lr_decay);
}

template <typename T, typename Settings>
void StepAdagrad(Settings adagrad, const Job& job) {
  const double rate = DecayedRate(adagrad, job);
  ApplyRule<T>(adagrad, job, [=](auto x, auto gradient) HWY_ATTR {
    gradient = x.Decayed(adagrad.weight_decay, gradient);
    const auto squares = hn::Add(x.Get(1), hn::Mul(gradient, gradient));
    x.Put(1, squares);
    const auto root = hn::Sqrt(hn::Add(squares, x.Of(adagrad.initial_accumulator_value)));
    x.Descend(rate, hn::Div(gradient, hn::Add(root, x.Of(adagrad.eps))));
  });
}

template <typename T>
void Step(const optim::Adagrad& adagrad, const Job& job) {
  StepAdagrad<T>(adagrad, job);
}

template <typename T>
void Step(optim::RowAdagrad adagrad, const Job& job) {
  if (!job.format.sparse) return StepAdagrad<T>(adagrad, job);
  const size_t width = job.format.width;
  for (size_t r = 0; r < job.rows.size(); ++r) {
    job.PrefetchAhead(r);
    T* row = reinterpret_cast<T*>(job.rows[r]);
    const T* sum = static_cast<const T*>(job.gradients) + r * width;
    // One lane at a time, so that the order of the sum does not depend on the vector width.
    T squares = 0;
    for (size_t i = 0; i < width; ++i) {
      const Lanes<hn::CappedTag<T, 1>> x{row + i, width};
      const T gradient = hn::GetLane(x.Decayed(adagrad.weight_decay, x.Gradient(adagrad, sum + i)));
      squares += gradient * gradient;
    }
    row[width] += squares / static_cast<T>(width);
    const double rate = DecayedRate(adagrad, job) /
                        (std::sqrt(row[width] + adagrad.initial_accumulator_value) + adagrad.eps);
    ApplyRule<T>(adagrad, {job.step, job.format, sum, job.rows.subspan(r, 1)},
                 [=](auto x, auto gradient)
                     HWY_ATTR { x.Descend(rate, x.Decayed(adagrad.weight_decay, gradient)); });
  }
}

template <typename T>
void Step(optim::RMSprop rms, const Job& job) {
  ApplyRule<T>(rms, job, [=](auto x, auto gradient) HWY_ATTR {
    gradient = x.Decayed(rms.weight_decay, gradient);
    auto variance = x.Blend(1, rms.alpha, 1 - rms.alpha, hn::Mul(gradient, gradient));
    if (rms.centered) {
      const auto mean = x.Blend(2, rms.alpha, 1 - rms.alpha, gradient);
      variance = hn::Sub(variance, hn::Mul(mean, mean));
      // Rounding takes the variance of a steady gradient below zero.
      variance = hn::IfThenZeroElse(hn::Lt(variance, x.Of(0)), variance);
    }
    auto direction = hn::Div(gradient, hn::Add(hn::Sqrt(variance), x.Of(rms.eps)));
    if (rms.momentum != 0) direction = x.Blend(rms.centered ? 3 : 2, rms.momentum, 1, direction);
    x.Descend(rms.lr, direction);
  });
}

template <typename T>
void Step(optim::Ftrl ftrl, const Job& job) {
  if (ftrl.lr == 0) return;
  ApplyRule<T>(ftrl, job, [=](auto x, auto gradient) HWY_ATTR {
    const auto curvature = [=](auto root) HWY_ATTR {
      return hn::Add(x.Times(1 / ftrl.lr, hn::Add(x.Of(ftrl.beta), root)), x.Of(ftrl.l2));
    };
    const auto old_value = x.Get(0);
    const auto old_root = hn::Sqrt(x.Get(2));
    const auto l1 = x.Of(ftrl.l1);
    // The rule computes a value from z alone, which would discard a first value that is not 0 and
    // rescale it with every new rate. So z is worked back from the value wherever that is possible.
    const auto implied =
        hn::Neg(hn::Add(hn::Mul(old_value, curvature(old_root)), hn::CopySign(l1, old_value)));
    const auto old_z = hn::IfThenElse(hn::Eq(old_value, x.Of(0)), x.Get(1), implied);

    const auto squares = hn::Add(x.Get(2), hn::Mul(gradient, gradient));
    const auto root = hn::Sqrt(squares);
    const auto sigma = x.Times(1 / ftrl.lr, hn::Sub(root, old_root));
    const auto z = hn::Add(old_z, hn::Sub(gradient, hn::Mul(sigma, old_value)));
    const auto value = hn::Div(hn::Sub(hn::CopySign(l1, z), z), curvature(root));
    x.Put(0, hn::IfThenZeroElse(hn::Le(hn::Abs(z), l1), value));
    x.Put(1, z);
    x.Put(2, squares);
  });
}

}  // namespace

void UpdateRows(const optim::Optimizer& optimizer, uint64_t step, const RowFormat& format,
                const void* gradients, std::span<std::byte* const> rows) {
  const size_t values = format.width + StateValues(optimizer, format);
  const Job job{static_cast<double>(step), format, gradients, rows,
                values * (format.doubles ? sizeof(double) : sizeof(float))};
  std::visit(
      [&](const auto& settings)
          HWY_ATTR { format.doubles ? Step<double>(settings, job) : Step<float>(settings, job); },
      optimizer);
}

}  // namespace kvtrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kvtrain::cpu {
namespace {

struct StateCounter {
  size_t operator()(const optim::SGD& sgd) const { return sgd.momentum == 0 ? 0 : width; }
  size_t operator()(const optim::Adam& adam) const { return (adam.amsgrad ? 3 : 2) * width; }
  size_t operator()(const optim::AdamW& adam) const { return (adam.amsgrad ? 3 : 2) * width; }
  size_t operator()(const optim::Adagrad& /*adagrad*/) const { return width; }
  size_t operator()(const optim::RowAdagrad& /*adagrad*/) const { return sparse ? 1 : width; }
  size_t operator()(const optim::RMSprop& rms) const {
    return (1 + (rms.centered ? 1 : 0) + (rms.momentum == 0 ? 0 : 1)) * width;
  }
  size_t operator()(const optim::Ftrl& /*ftrl*/) const { return 2 * width; }

  size_t width;
  bool sparse;
};

}  // namespace

HWY_EXPORT(UpdateRows);

size_t StateValues(const optim::Optimizer& optimizer, const RowFormat& format) {
  return std::visit(StateCounter{format.width, format.sparse}, optimizer);
}

void Update(const optim::Optimizer& optimizer, uint64_t step, const RowFormat& format,
            const void* gradients, std::span<std::byte* const> rows) {
  HWY_DYNAMIC_DISPATCH(UpdateRows)(optimizer, step, format, gradients, rows);
}

}  // namespace kvtrain::cpu
#endif
