#include "base/fork.h"

#include <pthread.h>

#include <utility>

namespace kinglet {
namespace {

// Has no destructor, so static objects may outlive it. It is held across fork(), to keep the list consistent.
pthread_mutex_t list_mutex = PTHREAD_MUTEX_INITIALIZER;
OnFork* list_head = nullptr;

void lock_list() { pthread_mutex_lock(&list_mutex); }
void unlock_list() { pthread_mutex_unlock(&list_mutex); }

}  // namespace

OnFork::OnFork(std::function<void()> handler) : handler_(std::move(handler)) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, [] { pthread_atfork(lock_list, unlock_list, run_handlers); });
  lock_list();
  next_ = std::exchange(list_head, this);
  if (next_ != nullptr) next_->previous_ = this;
  unlock_list();
}

OnFork::~OnFork() {
  lock_list();
  (previous_ != nullptr ? previous_->next_ : list_head) = next_;
  if (next_ != nullptr) next_->previous_ = previous_;
  unlock_list();
}

void OnFork::run_handlers() {
  for (const OnFork* entry = list_head; entry != nullptr; entry = entry->next_) entry->handler_();
  unlock_list();
}

}  // namespace kinglet
