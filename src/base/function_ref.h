// A non-owning reference to a callable. Unlike std::function it never allocates.
#pragma once

namespace kinglet {

template <class Signature>
class FunctionRef;

template <class Return, class... Args>
class FunctionRef<Return(Args...)> {
 public:
  FunctionRef() = default;

  template <class Callable>
  FunctionRef(const Callable& callable)
      : callable_(&callable), call_([](const void* target, Args... args) -> Return {
          return (*static_cast<const Callable*>(target))(args...);
        }) {}

  explicit operator bool() const { return call_ != nullptr; }
  Return operator()(Args... args) const { return call_(callable_, args...); }

 private:
  const void* callable_ = nullptr;
  Return (*call_)(const void*, Args...) = nullptr;
};

}  // namespace kinglet
