// The wrappers around the shared CUDA runtime, and around the calls by which another tool claims CUPTI.
#include <cuda_profiler_api.h>
#include <cupti.h>

#include <tuple>

#include "interpose/sources/cuda/call_table.hpp"
#include "interpose/sources/cuda/cupti/activity.hpp"
#include "interpose/sources/cuda/wrappers/wrapper.hpp"

using namespace kerntap::interpose;

// Some of the wrapped functions are deprecated, and are still called.
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

namespace {

template <class Function>
struct ParametersOf;
template <class Result, class... Values>
struct ParametersOf<Result(Values...)> {
  using List = std::tuple<Values...>;
};

using Word = std::uintptr_t;
using Words = int(Word, Word, Word, Word, Word, Word, Word, Word, Word);

#define KERNTAP_ALL_WRAPPERS(X) \
  KERNTAP_RUNTIME_CALLS(X) KERNTAP_CHANGED_RUNTIME_CALLS(X) KERNTAP_COMPILER_LAUNCHES(X)
#define KERNTAP_INDEX(function, suffix, version, count, kind) index_of##function##suffix,
// Any of these may be another tool's first: PyTorch's sets the clock, and NVIDIA's samples enable a kind.
// X(function, number of parameters)
#define KERNTAP_CUPTI_CLAIMS(X)                \
  X(cuptiSubscribe, 3)                         \
  X(cuptiSubscribe_v2, 4)                      \
  X(cuptiActivityEnable, 1)                    \
  X(cuptiActivityRegisterCallbacks, 2)         \
  X(cuptiActivityRegisterTimestampCallback, 1) \
  X(cuptiActivitySetAttribute, 3)
#define KERNTAP_CLAIM_INDEX(function, count) index_of##function,
enum Index : std::uint8_t {
  KERNTAP_ALL_WRAPPERS(KERNTAP_INDEX) KERNTAP_CUPTI_CLAIMS(KERNTAP_CLAIM_INDEX) kCount
};
static_assert(kCount <= cuda::kMaxWrappers);

template <class Function, class... Values>
CUptiResult hand_over(Index index, const char* symbol, const void* return_address, Values... values) {
  cupti::yield_to_other_tool();
  auto* real = reinterpret_cast<Function*>(cuda::real_function(index, symbol, return_address));
  return real != nullptr ? real(values...) : CUPTI_ERROR_NOT_INITIALIZED;
}

}  // namespace

// KERNTAP_LIST_N(X, S, before) is `before() X(S, 0), X(S, 1), ...`, with N items.
#define KERNTAP_LIST_0(X, S, before)
#define KERNTAP_LIST_1(X, S, before) before() X(S, 0)
#define KERNTAP_LIST_2(X, S, before) KERNTAP_LIST_1(X, S, before), X(S, 1)
#define KERNTAP_LIST_3(X, S, before) KERNTAP_LIST_2(X, S, before), X(S, 2)
#define KERNTAP_LIST_4(X, S, before) KERNTAP_LIST_3(X, S, before), X(S, 3)
#define KERNTAP_LIST_5(X, S, before) KERNTAP_LIST_4(X, S, before), X(S, 4)
#define KERNTAP_LIST_6(X, S, before) KERNTAP_LIST_5(X, S, before), X(S, 5)
#define KERNTAP_LIST_7(X, S, before) KERNTAP_LIST_6(X, S, before), X(S, 6)
#define KERNTAP_LIST_8(X, S, before) KERNTAP_LIST_7(X, S, before), X(S, 7)
#define KERNTAP_LIST_9(X, S, before) KERNTAP_LIST_8(X, S, before), X(S, 8)
#define KERNTAP_NOTHING()
#define KERNTAP_COMMA() ,
#define KERNTAP_PARAMETER(Signature, index) \
  std::tuple_element_t<index, ParametersOf<Signature>::List> value##index
#define KERNTAP_VALUE(Signature, index) value##index

// The parameter types come from NVIDIA's declaration. An assembler name keeps the two from clashing.
#define KERNTAP_WRAPPER(function, suffix, version, count, kind, Signature, Params)                        \
  int wrap##function##suffix(KERNTAP_LIST_##count(KERNTAP_PARAMETER, Signature, KERNTAP_NOTHING)) asm(    \
      #function #suffix);                                                                                 \
  int wrap##function##suffix(KERNTAP_LIST_##count(KERNTAP_PARAMETER, Signature, KERNTAP_NOTHING)) {       \
    static constexpr cuda::CallSpec kSpec{                                                                \
        #function, CUPTI_RUNTIME_TRACE_CBID_##function##suffix##_##version, cuda::CallKind::kind, false}; \
    return cuda::call_wrapped<kSpec, Params>(                                                             \
        index_of##function##suffix, #function #suffix,                                                    \
        __builtin_return_address(0) KERNTAP_LIST_##count(KERNTAP_VALUE, Signature, KERNTAP_COMMA));       \
  }
#define KERNTAP_TYPED(function, suffix, version, count, kind)                 \
  KERNTAP_WRAPPER(function, suffix, version, count, kind, decltype(function), \
                  struct function##suffix##_##version##_params_st)
#define KERNTAP_UNTYPED(function, suffix, version, count, kind) \
  KERNTAP_WRAPPER(function, suffix, version, count, kind, Words, void)
#define KERNTAP_LIKE_LAUNCH(function, suffix, version, count, kind)                   \
  KERNTAP_WRAPPER(function, suffix, version, count, kind, decltype(cudaLaunchKernel), \
                  cudaLaunchKernel_v7000_params)

KERNTAP_RUNTIME_CALLS(KERNTAP_TYPED)
KERNTAP_CHANGED_RUNTIME_CALLS(KERNTAP_UNTYPED)
KERNTAP_COMPILER_LAUNCHES(KERNTAP_LIKE_LAUNCH)

#define KERNTAP_CLAIM(function, count)                                                                 \
  CUptiResult function(KERNTAP_LIST_##count(KERNTAP_PARAMETER, decltype(function), KERNTAP_NOTHING)) { \
    return hand_over<decltype(function)>(index_of##function, #function,                                \
                                         __builtin_return_address(0)                                   \
                                             KERNTAP_LIST_##count(KERNTAP_VALUE, , KERNTAP_COMMA));    \
  }

KERNTAP_CUPTI_CLAIMS(KERNTAP_CLAIM)  // NOLINT(readability-inconsistent-declaration-parameter-name)
