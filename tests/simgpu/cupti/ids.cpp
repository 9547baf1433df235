// The ids that tie records to a program's objects and threads, and the ids that a client adds to its calls.
#include <vector>

#include "cupti/cupti.hpp"

namespace simgpu {
namespace {

// Never destroyed, since CUDA calls are made from threads' and the program's last destructors.
std::vector<std::uint64_t>& external_ids(int kind) {
  thread_local auto& stacks =
      *new std::array<std::vector<std::uint64_t>, CUPTI_EXTERNAL_CORRELATION_KIND_SIZE>;
  return stacks.at(kind);
}

bool is_valid(CUpti_ExternalCorrelationKind kind) {
  return kind > CUPTI_EXTERNAL_CORRELATION_KIND_INVALID && kind < CUPTI_EXTERNAL_CORRELATION_KIND_SIZE;
}

CUptiResult answer(std::uint32_t* id, const Place& place, std::uint32_t Place::* part) {
  if (id == nullptr) return CUPTI_ERROR_INVALID_PARAMETER;
  if (place.context == 0) return CUPTI_ERROR_INVALID_CONTEXT;
  *id = place.*part;
  return CUPTI_SUCCESS;
}

}  // namespace

void record_external_ids(std::uint32_t correlation) {
  for (int kind = 0; kind < CUPTI_EXTERNAL_CORRELATION_KIND_SIZE; ++kind) {
    if (external_ids(kind).empty()) continue;
    const CUpti_ActivityExternalCorrelation record{CUPTI_ACTIVITY_KIND_EXTERNAL_CORRELATION,
                                                   static_cast<CUpti_ExternalCorrelationKind>(kind),
                                                   external_ids(kind).back(), correlation, 0};
    buffers::append(&record, sizeof record, 0);
  }
}

}  // namespace simgpu

using namespace simgpu;

extern "C" {

CUptiResult cuptiActivityPushExternalCorrelationId(CUpti_ExternalCorrelationKind kind, uint64_t id) {
  SIMGPU_ENTER();
  if (!is_valid(kind)) return CUPTI_ERROR_INVALID_PARAMETER;
  external_ids(kind).push_back(id);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityPopExternalCorrelationId(CUpti_ExternalCorrelationKind kind, uint64_t* last) {
  SIMGPU_ENTER();
  if (!is_valid(kind)) return CUPTI_ERROR_INVALID_PARAMETER;
  if (external_ids(kind).empty()) return CUPTI_ERROR_QUEUE_EMPTY;
  if (last != nullptr) *last = external_ids(kind).back();
  external_ids(kind).pop_back();
  return CUPTI_SUCCESS;
}

CUptiResult cuptiSetThreadIdType(CUpti_ActivityThreadIdType type) {
  SIMGPU_ENTER();
  client.system_thread_ids = type == CUPTI_ACTIVITY_THREAD_ID_TYPE_SYSTEM;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiGetThreadIdType(CUpti_ActivityThreadIdType* type) {
  SIMGPU_ENTER();
  if (type == nullptr) return CUPTI_ERROR_INVALID_PARAMETER;
  *type =
      client.system_thread_ids ? CUPTI_ACTIVITY_THREAD_ID_TYPE_SYSTEM : CUPTI_ACTIVITY_THREAD_ID_TYPE_DEFAULT;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiGetContextId(CUcontext context, uint32_t* id) {
  SIMGPU_ENTER();
  return answer(id, place_of(context, nullptr, false), &Place::context);
}

CUptiResult cuptiGetDeviceId(CUcontext context, uint32_t* id) {
  SIMGPU_ENTER();
  return answer(id, place_of(context, nullptr, false), &Place::device);
}

CUptiResult cuptiGetStreamIdEx(CUcontext context, CUstream stream, uint8_t per_thread, uint32_t* id) {
  SIMGPU_ENTER();
  return answer(id, place_of(context, stream, per_thread != 0), &Place::stream);
}

CUptiResult cuptiGetStreamId(CUcontext context, CUstream stream, uint32_t* id) {
  return cuptiGetStreamIdEx(context, stream, 0, id);
}

CUptiResult cuptiGetGraphId(CUgraph graph, uint32_t* id) {
  SIMGPU_ENTER();
  if (graph == nullptr || id == nullptr) return CUPTI_ERROR_INVALID_PARAMETER;
  *id = graph_id(graph);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiGetGraphExecId(CUgraphExec executable, uint32_t* id) {
  SIMGPU_ENTER();
  if (executable == nullptr || id == nullptr) return CUPTI_ERROR_INVALID_PARAMETER;
  *id = graph_id(executable);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiGetGraphNodeId(CUgraphNode node, uint64_t* id) {
  SIMGPU_ENTER();
  if (node == nullptr || id == nullptr) return CUPTI_ERROR_INVALID_PARAMETER;
  *id = node_id(node);
  return CUPTI_SUCCESS;
}

}  // extern "C"
