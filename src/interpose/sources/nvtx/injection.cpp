#include "interpose/sources/nvtx/injection.hpp"

#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>
#include <nvtx3/nvToolsExtPayload.h>

#include <cstddef>
#include <initializer_list>

#include "interpose/sources/nvtx/ranges.hpp"
#include "interpose/writer/arguments.hpp"
#include "interpose/writer/facts.hpp"
#include "interpose/writer/recorder.hpp"

namespace kerntap::interpose::nvtx {
namespace {

using Attributes = nvtxEventAttributes_t;

// What push and pop return with no tool attached, so the program sees no difference.
constexpr int kNoLevel = NVTX_NO_PUSH_POP_TRACKING;

template <class Use>
auto with_text(const char* text, Use use) {
  return use(text != nullptr ? std::string_view(text) : std::string_view());
}

template <class Use>
[[gnu::noinline]] auto with_text(const wchar_t* text, Use use) {
  return use(Narrowed(text).text());
}

void add_payload(Arguments<>& arguments, const Attributes& event) {
  switch (event.payloadType) {
    case NVTX_PAYLOAD_TYPE_UNSIGNED_INT64:
    case NVTX_PAYLOAD_TYPE_INT64:
      arguments.add(wire::argument::kPayload, event.payload.llValue);
      break;
    case NVTX_PAYLOAD_TYPE_DOUBLE:
      arguments.add(wire::argument::kPayload, event.payload.dValue);
      break;
    case NVTX_PAYLOAD_TYPE_UNSIGNED_INT32:
      arguments.add(wire::argument::kPayload, event.payload.uiValue);
      break;
    case NVTX_PAYLOAD_TYPE_INT32:
      arguments.add(wire::argument::kPayload, event.payload.iValue);
      break;
    case NVTX_PAYLOAD_TYPE_FLOAT:
      arguments.add(wire::argument::kPayload, double{event.payload.fValue});
      break;
    default:
      break;
  }
}

// Calls `use(name, arguments)`.
template <class Use>
auto with_event(const KeptText* domain, const Attributes* event, Use use) {
  Arguments arguments;
  const auto with_name = [&](std::string_view name) { return use(name, arguments.bytes()); };
  if (event == nullptr) return with_name({});
  if (!is_idle()) {
    if (domain != nullptr) arguments.add(wire::argument::kDomain, domain->text());
    if (event->category != 0) {
      const KeptText* name = category_name(domain, event->category);
      name != nullptr ? arguments.add(wire::argument::kCategory, name->text())
                      : arguments.add(wire::argument::kCategory, event->category);
    }
    add_payload(arguments, *event);
  }
  if (event->messageType == NVTX_MESSAGE_TYPE_ASCII) return with_text(event->message.ascii, with_name);
  if (event->messageType == NVTX_MESSAGE_TYPE_UNICODE) return with_text(event->message.unicode, with_name);
  const auto* registered = reinterpret_cast<const KeptText*>(event->message.registered);
  return with_name(
      event->messageType == NVTX_MESSAGE_TYPE_REGISTERED && registered != nullptr ? registered->text() : "");
}

template <class Char>
struct Spelled {
  static void mark(const Char* text) {
    with_text(text, [](std::string_view name) { nvtx::mark(name, {}); });
  }
  static nvtxRangeId_t start(const Char* text) {
    return with_text(text, [](std::string_view name) { return nvtx::start(name, {}); });
  }
  [[gnu::flatten]] static int push(const Char* text) {
    if constexpr (std::is_same_v<Char, char>) {
      nvtx::push(text != nullptr ? text : "");
    } else {
      with_text(text, [](std::string_view name) { nvtx::push(nullptr, name, {}); });
    }
    return kNoLevel;
  }
  static void name_domain_category(const KeptText* domain, std::uint32_t category, const Char* text) {
    with_text(text, [&](std::string_view name) { nvtx::name_category(domain, category, name); });
  }
  static void name_category(std::uint32_t category, const Char* text) {
    name_domain_category(nullptr, category, text);
  }
  static void name_thread(std::uint32_t tid, const Char* text) {
    with_text(text,
              [&](std::string_view name) { facts::set(wire::Labelled::Thread, tid, Kept::text(name)); });
  }
  static void name_stream(const void* stream, const Char* text) {
    with_text(text, [&](std::string_view name) {
      facts::set(wire::Labelled::Stream, reinterpret_cast<std::uintptr_t>(stream), Kept::text(name));
    });
  }
  static const KeptText* create_domain(const Char* text) { return with_text(text, keep); }
  static const KeptText* register_string(const KeptText* /*domain*/, const Char* text) {
    return with_text(text, keep);
  }
};
using A = Spelled<char>;
using W = Spelled<wchar_t>;

void domain_mark(const KeptText* domain, const Attributes* event) { with_event(domain, event, mark); }
nvtxRangeId_t domain_start(const KeptText* domain, const Attributes* event) {
  return with_event(domain, event, start);
}
void domain_end(const KeptText* /*domain*/, nvtxRangeId_t range) { end(range); }

int domain_push(const KeptText* domain, const Attributes* event) {
  with_event(domain, event,
             [domain](std::string_view name, wire::Bytes arguments) { push(domain, name, arguments); });
  return kNoLevel;
}

int domain_pop(const KeptText* domain) {
  pop(domain);
  return kNoLevel;
}

void mark_event(const Attributes* event) { domain_mark(nullptr, event); }
nvtxRangeId_t start_event(const Attributes* event) { return domain_start(nullptr, event); }
int push_event(const Attributes* event) { return domain_push(nullptr, event); }
[[gnu::flatten]] int pop_default() { return domain_pop(nullptr); }

// The payload extension's calls pair with the plain ones: NCCL pushes plainly and pops with a payload.
// Payloads are not decoded, so an event that has its name in one gets this instead.
constexpr Attributes kUnreadPayload = [] {
  Attributes event{};
  event.messageType = NVTX_MESSAGE_TYPE_ASCII;
  event.message.ascii = "NVTX payload";
  return event;
}();

template <auto Plain>
auto open_with_payload(const KeptText* domain, const nvtxPayloadData_t* /*data*/, std::size_t /*count*/) {
  return Plain(domain, &kUnreadPayload);
}
int pop_with_payload(const KeptText* domain, const nvtxPayloadData_t* /*data*/, std::size_t /*count*/) {
  return domain_pop(domain);
}
void end_with_payload(const KeptText* /*domain*/, nvtxRangeId_t range, const nvtxPayloadData_t* /*data*/,
                      std::size_t /*count*/) {
  end(range);
}
std::uint8_t domain_is_enabled(const KeptText* /*domain*/) { return 1; }

struct Handler {
  template <class Function>
  Handler(unsigned slot, Function* handler)
      : id(slot), function(reinterpret_cast<NvtxFunctionPointer>(handler)) {}

  unsigned id;
  NvtxFunctionPointer function;
};

// A module built with an older NVTX has shorter tables, or lacks one.
bool fill(const NvtxExportTableCallbacks& callbacks, NvtxCallbackModule module,
          std::initializer_list<Handler> handlers) {
  NvtxFunctionTable table = nullptr;
  unsigned size = 0;
  if (callbacks.GetModuleFunctionTable(module, &table, &size) == 0 || table == nullptr) return false;
  for (const Handler& handler : handlers) {
    if (handler.id < size && table[handler.id] != nullptr) *table[handler.id] = handler.function;
  }
  return true;
}

}  // namespace

bool inject(GetExportTable get_export_table) {
  const auto* callbacks = static_cast<const NvtxExportTableCallbacks*>(get_export_table(NVTX_ETID_CALLBACKS));
  if (callbacks == nullptr) return false;
  fill(*callbacks, NVTX_CB_MODULE_CORE2,
       {{NVTX_CBID_CORE2_DomainMarkEx, domain_mark},
        {NVTX_CBID_CORE2_DomainRangeStartEx, domain_start},
        {NVTX_CBID_CORE2_DomainRangeEnd, domain_end},
        {NVTX_CBID_CORE2_DomainRangePushEx, domain_push},
        {NVTX_CBID_CORE2_DomainRangePop, domain_pop},
        {NVTX_CBID_CORE2_DomainNameCategoryA, A::name_domain_category},
        {NVTX_CBID_CORE2_DomainNameCategoryW, W::name_domain_category},
        {NVTX_CBID_CORE2_DomainRegisterStringA, A::register_string},
        {NVTX_CBID_CORE2_DomainRegisterStringW, W::register_string},
        {NVTX_CBID_CORE2_DomainCreateA, A::create_domain},
        {NVTX_CBID_CORE2_DomainCreateW, W::create_domain}});
  fill(*callbacks, NVTX_CB_MODULE_CUDA,
       {{NVTX_CBID_CUDA_NameCuStreamA, A::name_stream}, {NVTX_CBID_CUDA_NameCuStreamW, W::name_stream}});
  fill(*callbacks, NVTX_CB_MODULE_CUDART,
       {{NVTX_CBID_CUDART_NameCudaStreamA, A::name_stream},
        {NVTX_CBID_CUDART_NameCudaStreamW, W::name_stream}});
  return fill(*callbacks, NVTX_CB_MODULE_CORE,
              {{NVTX_CBID_CORE_MarkEx, mark_event},
               {NVTX_CBID_CORE_MarkA, A::mark},
               {NVTX_CBID_CORE_MarkW, W::mark},
               {NVTX_CBID_CORE_RangeStartEx, start_event},
               {NVTX_CBID_CORE_RangeStartA, A::start},
               {NVTX_CBID_CORE_RangeStartW, W::start},
               {NVTX_CBID_CORE_RangeEnd, end},
               {NVTX_CBID_CORE_RangePushEx, push_event},
               {NVTX_CBID_CORE_RangePushA, A::push},
               {NVTX_CBID_CORE_RangePushW, W::push},
               {NVTX_CBID_CORE_RangePop, pop_default},
               {NVTX_CBID_CORE_NameCategoryA, A::name_category},
               {NVTX_CBID_CORE_NameCategoryW, W::name_category},
               {NVTX_CBID_CORE_NameOsThreadA, A::name_thread},
               {NVTX_CBID_CORE_NameOsThreadW, W::name_thread}});
}

void inject_extension(const nvtxExtModuleInfo_t& extension) {
  if (extension.moduleId != NVTX_EXT_PAYLOAD_MODULEID || extension.segmentsCount == 0) return;
  const nvtxExtModuleSegment_t& table = extension.segments[0];
  for (const Handler& handler : {Handler{NVTX3EXT_CBID_nvtxMarkPayload, &open_with_payload<domain_mark>},
                                 {NVTX3EXT_CBID_nvtxRangePushPayload, &open_with_payload<domain_push>},
                                 {NVTX3EXT_CBID_nvtxRangePopPayload, pop_with_payload},
                                 {NVTX3EXT_CBID_nvtxRangeStartPayload, &open_with_payload<domain_start>},
                                 {NVTX3EXT_CBID_nvtxRangeEndPayload, end_with_payload},
                                 {NVTX3EXT_CBID_nvtxDomainIsEnabled, domain_is_enabled}}) {
    if (handler.id < table.slotCount)
      table.functionSlots[handler.id] = reinterpret_cast<std::intptr_t>(handler.function);
  }
}

}  // namespace kerntap::interpose::nvtx
