#include "collect/sampling/silence.hpp"

#include <algorithm>
#include <numeric>

namespace kerntap::collect {

void Silence::log_until(wire::Ticks moment) {
  if (moment <= logged_) return;
  if (last_) log_.add({epoch_, tid_, logged_, moment, last_->sighting});
  logged_ = moment;
}

void Silence::skip_to(wire::Ticks moment) {
  log_until(looked_);
  last_.reset();
  log_until(moment);
  looked_ = logged_;
}

void Silence::see(wire::Ticks now, Observer::Look look, std::optional<wire::Ticks> changed_at) {
  if (now <= looked_) return;
  // The collector was held up, and the thread may have done anything meanwhile.
  if (now - looked_ > reach_) skip_to(changed_at.value_or(now - reach_ / 100));

  const bool was_running = last_ && last_->sighting.state == wire::SeenAs::Running;
  if (!look.awaits_stack) {
    stack_seen_ = now;
  } else if (was_running && !last_->awaits_stack && now - stack_seen_ <= reach_) {
    look = *last_;  // it was off its core, or in the kernel
  }
  // Running time that has no stack yet takes the next one that comes.
  const bool goes_on_running = was_running && look.sighting.state == wire::SeenAs::Running;
  if (last_ && !(goes_on_running && last_->awaits_stack))
    log_until(std::clamp(changed_at.value_or(std::midpoint(looked_, now)), looked_, now));
  if (!last_ || last_->sighting != look.sighting) steady_since_ = now;
  last_ = std::move(look);
  looked_ = now;
  if (!last_->awaits_stack || now - logged_ > reach_) log_until(now);
}

void Silence::see_unchanged(wire::Ticks now) {
  looked_ = std::max(looked_, now);
  log_until(looked_);
}

void Silence::end(wire::Ticks moment) {
  log_until(moment > looked_ && moment - looked_ > reach_ ? looked_ : moment);
}

}  // namespace kerntap::collect
