// Every CUDA call that kerntap records, once. Wrappers and CUPTI callbacks are both derived from it.
// A suffix marks the twin that a program built for per-thread default streams calls.
#pragma once

// clang-format off

// X(function, suffix, version in CUPTI's id, number of parameters, CallKind)
#define KERNTAP_RUNTIME_CALLS(X) \
  X(cudaLaunchKernel, , v7000, 6, Launch) X(cudaLaunchKernel, _ptsz, v7000, 6, Launch) \
  X(cudaLaunchKernelExC, , v11060, 3, Launch) X(cudaLaunchKernelExC, _ptsz, v11060, 3, Launch) \
  X(cudaLaunchCooperativeKernel, , v9000, 6, Launch) \
  X(cudaLaunchCooperativeKernel, _ptsz, v9000, 6, Launch) \
  X(cudaGraphLaunch, , v10000, 2, GraphLaunch) X(cudaGraphLaunch, _ptsz, v10000, 2, GraphLaunch) \
  X(cudaLaunchHostFunc, , v10000, 3, Submit) X(cudaLaunchHostFunc, _ptsz, v10000, 3, Submit) \
  X(cudaMemcpy, , v3020, 4, Copy) X(cudaMemcpy, _ptds, v7000, 4, Copy) \
  X(cudaMemcpyAsync, , v3020, 5, Copy) X(cudaMemcpyAsync, _ptsz, v7000, 5, Copy) \
  X(cudaMemcpy2D, , v3020, 7, Copy) X(cudaMemcpy2D, _ptds, v7000, 7, Copy) \
  X(cudaMemcpy2DAsync, , v3020, 8, Copy) X(cudaMemcpy2DAsync, _ptsz, v7000, 8, Copy) \
  X(cudaMemcpy3D, , v3020, 1, Copy) X(cudaMemcpy3D, _ptds, v7000, 1, Copy) \
  X(cudaMemcpy3DAsync, , v3020, 2, Copy) X(cudaMemcpy3DAsync, _ptsz, v7000, 2, Copy) \
  X(cudaMemcpy3DPeer, , v4000, 1, Copy) X(cudaMemcpy3DPeer, _ptds, v7000, 1, Copy) \
  X(cudaMemcpy3DPeerAsync, , v4000, 2, Copy) X(cudaMemcpy3DPeerAsync, _ptsz, v7000, 2, Copy) \
  X(cudaMemcpyPeer, , v4000, 5, Copy) \
  X(cudaMemcpyPeerAsync, , v4000, 6, Copy) \
  X(cudaMemcpyToSymbol, , v3020, 5, Copy) X(cudaMemcpyToSymbol, _ptds, v7000, 5, Copy) \
  X(cudaMemcpyToSymbolAsync, , v3020, 6, Copy) X(cudaMemcpyToSymbolAsync, _ptsz, v7000, 6, Copy) \
  X(cudaMemcpyFromSymbol, , v3020, 5, Copy) X(cudaMemcpyFromSymbol, _ptds, v7000, 5, Copy) \
  X(cudaMemcpyFromSymbolAsync, , v3020, 6, Copy) X(cudaMemcpyFromSymbolAsync, _ptsz, v7000, 6, Copy) \
  X(cudaMemcpyToArray, , v3020, 6, Copy) X(cudaMemcpyToArray, _ptds, v7000, 6, Copy) \
  X(cudaMemcpyToArrayAsync, , v3020, 7, Copy) X(cudaMemcpyToArrayAsync, _ptsz, v7000, 7, Copy) \
  X(cudaMemcpyFromArray, , v3020, 6, Copy) X(cudaMemcpyFromArray, _ptds, v7000, 6, Copy) \
  X(cudaMemcpyFromArrayAsync, , v3020, 7, Copy) X(cudaMemcpyFromArrayAsync, _ptsz, v7000, 7, Copy) \
  X(cudaMemcpyArrayToArray, , v3020, 8, Copy) X(cudaMemcpyArrayToArray, _ptds, v7000, 8, Copy) \
  X(cudaMemcpy2DToArray, , v3020, 8, Copy) X(cudaMemcpy2DToArray, _ptds, v7000, 8, Copy) \
  X(cudaMemcpy2DToArrayAsync, , v3020, 9, Copy) X(cudaMemcpy2DToArrayAsync, _ptsz, v7000, 9, Copy) \
  X(cudaMemcpy2DFromArray, , v3020, 8, Copy) X(cudaMemcpy2DFromArray, _ptds, v7000, 8, Copy) \
  X(cudaMemcpy2DFromArrayAsync, , v3020, 9, Copy) X(cudaMemcpy2DFromArrayAsync, _ptsz, v7000, 9, Copy) \
  X(cudaMemcpy2DArrayToArray, , v3020, 9, Copy) X(cudaMemcpy2DArrayToArray, _ptds, v7000, 9, Copy) \
  X(cudaMemset, , v3020, 3, Copy) X(cudaMemset, _ptds, v7000, 3, Copy) \
  X(cudaMemsetAsync, , v3020, 4, Copy) X(cudaMemsetAsync, _ptsz, v7000, 4, Copy) \
  X(cudaMemset2D, , v3020, 5, Copy) X(cudaMemset2D, _ptds, v7000, 5, Copy) \
  X(cudaMemset2DAsync, , v3020, 6, Copy) X(cudaMemset2DAsync, _ptsz, v7000, 6, Copy) \
  X(cudaMemset3D, , v3020, 3, Copy) X(cudaMemset3D, _ptds, v7000, 3, Copy) \
  X(cudaMemset3DAsync, , v3020, 4, Copy) X(cudaMemset3DAsync, _ptsz, v7000, 4, Copy) \
  X(cudaMalloc, , v3020, 2, Allocate) \
  X(cudaMallocAsync, , v11020, 3, Allocate) X(cudaMallocAsync, _ptsz, v11020, 3, Allocate) \
  X(cudaMallocFromPoolAsync, , v11020, 4, Allocate) X(cudaMallocFromPoolAsync, _ptsz, v11020, 4, Allocate) \
  X(cudaMallocManaged, , v6000, 3, Allocate) \
  X(cudaMallocPitch, , v3020, 4, Allocate) \
  X(cudaMalloc3D, , v3020, 2, Allocate) \
  X(cudaMallocArray, , v3020, 5, Allocate) \
  X(cudaMalloc3DArray, , v3020, 4, Allocate) \
  X(cudaMallocHost, , v3020, 2, Allocate) \
  X(cudaHostAlloc, , v3020, 3, Allocate) \
  X(cudaHostRegister, , v4000, 3, Allocate) \
  X(cudaHostUnregister, , v4000, 1, Allocate) \
  X(cudaFree, , v3020, 1, Allocate) \
  X(cudaFreeAsync, , v11020, 2, Allocate) X(cudaFreeAsync, _ptsz, v11020, 2, Allocate) \
  X(cudaFreeArray, , v3020, 1, Allocate) \
  X(cudaFreeHost, , v3020, 1, Allocate) \
  X(cudaDeviceSynchronize, , v3020, 0, Sync) \
  X(cudaStreamSynchronize, , v3020, 1, Sync) X(cudaStreamSynchronize, _ptsz, v7000, 1, Sync) \
  X(cudaEventSynchronize, , v3020, 1, Sync) \
  X(cudaStreamWaitEvent, , v3020, 3, Sync) X(cudaStreamWaitEvent, _ptsz, v7000, 3, Sync) \
  X(cudaStreamQuery, , v3020, 1, Poll) X(cudaStreamQuery, _ptsz, v7000, 1, Poll) \
  X(cudaEventQuery, , v3020, 1, Poll) \
  X(cudaStreamCreate, , v3020, 1, Manage) \
  X(cudaStreamCreateWithFlags, , v5000, 2, Manage) \
  X(cudaStreamCreateWithPriority, , v5050, 3, Manage) \
  X(cudaStreamDestroy, , v5050, 1, Manage) \
  X(cudaEventCreate, , v3020, 1, Manage) \
  X(cudaEventCreateWithFlags, , v3020, 2, Manage) \
  X(cudaEventDestroy, , v3020, 1, Manage) \
  X(cudaEventRecord, , v3020, 2, Manage) X(cudaEventRecord, _ptsz, v7000, 2, Manage) \
  X(cudaEventRecordWithFlags, , v11010, 3, Manage) X(cudaEventRecordWithFlags, _ptsz, v11010, 3, Manage) \
  X(cudaEventElapsedTime, , v12080, 3, Manage) \
  X(cudaGraphInstantiateWithFlags, , v11040, 3, Manage) \
  X(cudaGraphInstantiateWithParams, , v12000, 3, Manage) \
  X(cudaGraphInstantiateWithParams, _ptsz, v12000, 3, Manage) \
  X(cudaStreamBeginCapture, , v10000, 2, BeginCapture) \
  X(cudaStreamBeginCapture, _ptsz, v10000, 2, BeginCapture) \
  X(cudaStreamBeginCaptureToGraph, , v12030, 6, BeginCapture) \
  X(cudaStreamBeginCaptureToGraph, _ptsz, v12030, 6, BeginCapture) \
  X(cudaStreamEndCapture, , v10000, 2, EndCapture) X(cudaStreamEndCapture, _ptsz, v10000, 2, EndCapture) \
  X(cudaDeviceReset, , v3020, 0, Reset) \
  X(cudaProfilerStart, , v4000, 0, Start) \
  X(cudaProfilerStop, , v4000, 0, Stop)

// Wrapped without their types, as plain words: CUDA's versions disagree on their parameters, and the
// longest list is forwarded.
// X(function, suffix, version in CUPTI's id, number of words, CallKind)
#define KERNTAP_CHANGED_RUNTIME_CALLS(X) \
  X(cudaMemcpyBatchAsync, , v13000, 9, Submit) X(cudaMemcpyBatchAsync, _ptsz, v13000, 9, Submit) \
  X(cudaMemcpy3DBatchAsync, , v13000, 5, Submit) X(cudaMemcpy3DBatchAsync, _ptsz, v13000, 5, Submit) \
  X(cudaMemPrefetchAsync, , v12020, 5, Submit) X(cudaMemPrefetchAsync, _ptsz, v12020, 5, Submit) \
  X(cudaGraphInstantiate, , v12000, 5, Manage)

// What nvcc 13 makes of <<<>>>. It takes cudaLaunchKernel's parameters, but CUPTI does not pass them on.
// X(function, suffix, version in CUPTI's id, number of parameters, CallKind)
#define KERNTAP_COMPILER_LAUNCHES(X) \
  X(__cudaLaunchKernel, , v13000, 6, Launch) X(__cudaLaunchKernel, _ptsz, v13000, 6, Launch)

// The ids under which CUDA 12 reports some of the calls above.
// X(function, suffix, version in CUPTI's id, unused, CallKind)
#define KERNTAP_OLDER_RUNTIME_IDS(X) \
  X(cudaMemcpyBatchAsync, , v12080, 0, Submit) X(cudaMemcpyBatchAsync, _ptsz, v12080, 0, Submit) \
  X(cudaMemcpy3DBatchAsync, , v12080, 0, Submit) X(cudaMemcpy3DBatchAsync, _ptsz, v12080, 0, Submit) \
  X(cudaMemPrefetchAsync, , v8000, 0, Submit) X(cudaMemPrefetchAsync, _ptsz, v8000, 0, Submit) \
  X(cudaEventElapsedTime, , v3020, 0, Manage)

// Calls of CUDA 13.1 and later, which the headers that kerntap is built with may lack. Callbacks only.
// X(function, CUPTI's id, CallKind, whether it is the driver's)
#define KERNTAP_NEWER_IDS(X) \
  X(cudaExecutionCtxSynchronize, 534, Sync, false) \
  X(cudaLaunchHostFunc_v2, 550, Submit, false) X(cudaLaunchHostFunc_v2, 551, Submit, false) \
  X(cudaMemcpyWithAttributesAsync, 554, Copy, false) X(cudaMemcpyWithAttributesAsync, 555, Copy, false) \
  X(cudaMemcpy3DWithAttributesAsync, 556, Copy, false) X(cudaMemcpy3DWithAttributesAsync, 557, Copy, false) \
  X(cuLaunchHostFunc_v2, 831, Submit, true) X(cuLaunchHostFunc_v2, 832, Submit, true) \
  X(cuMemcpyWithAttributesAsync, 837, Copy, true) X(cuMemcpyWithAttributesAsync, 838, Copy, true) \
  X(cuMemcpy3DWithAttributesAsync, 839, Copy, true) X(cuMemcpy3DWithAttributesAsync, 840, Copy, true)

// Seen through callbacks only: programs reach the driver by lookups that no wrapper can follow.
// X(function, suffix, CallKind)
#define KERNTAP_DRIVER_CALLS(X) \
  X(cuLaunchKernel, , Launch) X(cuLaunchKernel, _ptsz, Launch) \
  X(cuLaunchKernelEx, , Launch) X(cuLaunchKernelEx, _ptsz, Launch) \
  X(cuLaunchCooperativeKernel, , Launch) X(cuLaunchCooperativeKernel, _ptsz, Launch) \
  X(cuLaunchCooperativeKernelMultiDevice, , Submit) \
  X(cuLaunch, , Submit) \
  X(cuLaunchGrid, , Submit) \
  X(cuLaunchGridAsync, , Submit) \
  X(cuGraphLaunch, , GraphLaunch) X(cuGraphLaunch, _ptsz, GraphLaunch) \
  X(cuLaunchHostFunc, , Submit) X(cuLaunchHostFunc, _ptsz, Submit) \
  X(cuMemcpyBatchAsync, , Submit) X(cuMemcpyBatchAsync, _ptsz, Submit) \
  X(cuMemcpyBatchAsync_v2, , Submit) X(cuMemcpyBatchAsync_v2, _ptsz, Submit) \
  X(cuMemcpy3DBatchAsync, , Submit) X(cuMemcpy3DBatchAsync, _ptsz, Submit) \
  X(cuMemcpy3DBatchAsync_v2, , Submit) X(cuMemcpy3DBatchAsync_v2, _ptsz, Submit) \
  X(cuMemcpy, , Copy) X(cuMemcpy, _ptds, Copy) \
  X(cuMemcpyAsync, , Copy) X(cuMemcpyAsync, _ptsz, Copy) \
  X(cuMemcpyPeer, , Copy) X(cuMemcpyPeer, _ptds, Copy) \
  X(cuMemcpyPeerAsync, , Copy) X(cuMemcpyPeerAsync, _ptsz, Copy) \
  X(cuMemcpy3DPeer, , Copy) X(cuMemcpy3DPeer, _ptds, Copy) \
  X(cuMemcpy3DPeerAsync, , Copy) X(cuMemcpy3DPeerAsync, _ptsz, Copy) \
  X(cuMemcpyHtoD_v2, , Copy) X(cuMemcpyHtoD_v2, _ptds, Copy) \
  X(cuMemcpyHtoDAsync_v2, , Copy) X(cuMemcpyHtoDAsync_v2, _ptsz, Copy) \
  X(cuMemcpyDtoH_v2, , Copy) X(cuMemcpyDtoH_v2, _ptds, Copy) \
  X(cuMemcpyDtoHAsync_v2, , Copy) X(cuMemcpyDtoHAsync_v2, _ptsz, Copy) \
  X(cuMemcpyDtoD_v2, , Copy) X(cuMemcpyDtoD_v2, _ptds, Copy) \
  X(cuMemcpyDtoDAsync_v2, , Copy) X(cuMemcpyDtoDAsync_v2, _ptsz, Copy) \
  X(cuMemcpyHtoA_v2, , Copy) X(cuMemcpyHtoA_v2, _ptds, Copy) \
  X(cuMemcpyHtoAAsync_v2, , Copy) X(cuMemcpyHtoAAsync_v2, _ptsz, Copy) \
  X(cuMemcpyAtoH_v2, , Copy) X(cuMemcpyAtoH_v2, _ptds, Copy) \
  X(cuMemcpyAtoHAsync_v2, , Copy) X(cuMemcpyAtoHAsync_v2, _ptsz, Copy) \
  X(cuMemcpy2D_v2, , Copy) X(cuMemcpy2D_v2, _ptds, Copy) \
  X(cuMemcpy2DAsync_v2, , Copy) X(cuMemcpy2DAsync_v2, _ptsz, Copy) \
  X(cuMemcpy3D_v2, , Copy) X(cuMemcpy3D_v2, _ptds, Copy) \
  X(cuMemcpy3DAsync_v2, , Copy) X(cuMemcpy3DAsync_v2, _ptsz, Copy) \
  X(cuMemcpyAtoA_v2, , Copy) X(cuMemcpyAtoA_v2, _ptds, Copy) \
  X(cuMemcpyAtoD_v2, , Copy) X(cuMemcpyAtoD_v2, _ptds, Copy) \
  X(cuMemcpyDtoA_v2, , Copy) X(cuMemcpyDtoA_v2, _ptds, Copy) \
  X(cuMemcpy2DUnaligned_v2, , Copy) X(cuMemcpy2DUnaligned_v2, _ptds, Copy) \
  X(cuMemsetD8_v2, , Copy) X(cuMemsetD8_v2, _ptds, Copy) \
  X(cuMemsetD8Async, , Copy) X(cuMemsetD8Async, _ptsz, Copy) \
  X(cuMemsetD16_v2, , Copy) X(cuMemsetD16_v2, _ptds, Copy) \
  X(cuMemsetD16Async, , Copy) X(cuMemsetD16Async, _ptsz, Copy) \
  X(cuMemsetD32_v2, , Copy) X(cuMemsetD32_v2, _ptds, Copy) \
  X(cuMemsetD32Async, , Copy) X(cuMemsetD32Async, _ptsz, Copy) \
  X(cuMemsetD2D8_v2, , Copy) X(cuMemsetD2D8_v2, _ptds, Copy) \
  X(cuMemsetD2D8Async, , Copy) X(cuMemsetD2D8Async, _ptsz, Copy) \
  X(cuMemsetD2D16_v2, , Copy) X(cuMemsetD2D16_v2, _ptds, Copy) \
  X(cuMemsetD2D16Async, , Copy) X(cuMemsetD2D16Async, _ptsz, Copy) \
  X(cuMemsetD2D32_v2, , Copy) X(cuMemsetD2D32_v2, _ptds, Copy) \
  X(cuMemsetD2D32Async, , Copy) X(cuMemsetD2D32Async, _ptsz, Copy) \
  X(cuMemPrefetchAsync, , Copy) X(cuMemPrefetchAsync, _ptsz, Copy) \
  X(cuMemPrefetchAsync_v2, , Copy) X(cuMemPrefetchAsync_v2, _ptsz, Copy) \
  X(cuMemAlloc_v2, , Allocate) \
  X(cuMemAllocPitch_v2, , Allocate) \
  X(cuMemAllocManaged, , Allocate) \
  X(cuMemAllocAsync, , Allocate) X(cuMemAllocAsync, _ptsz, Allocate) \
  X(cuMemAllocFromPoolAsync, , Allocate) X(cuMemAllocFromPoolAsync, _ptsz, Allocate) \
  X(cuMemAllocHost_v2, , Allocate) \
  X(cuMemHostAlloc, , Allocate) \
  X(cuMemHostRegister_v2, , Allocate) \
  X(cuMemHostUnregister, , Allocate) \
  X(cuMemFree_v2, , Allocate) \
  X(cuMemFreeAsync, , Allocate) X(cuMemFreeAsync, _ptsz, Allocate) \
  X(cuMemFreeHost, , Allocate) \
  X(cuMemCreate, , Allocate) \
  X(cuMemRelease, , Allocate) \
  X(cuMemMap, , Allocate) \
  X(cuMemUnmap, , Allocate) \
  X(cuCtxSynchronize, , Sync) \
  X(cuCtxSynchronize_v2, , Sync) \
  X(cuStreamSynchronize, , Sync) X(cuStreamSynchronize, _ptsz, Sync) \
  X(cuEventSynchronize, , Sync) \
  X(cuStreamWaitEvent, , Sync) X(cuStreamWaitEvent, _ptsz, Sync) \
  X(cuStreamQuery, , Poll) X(cuStreamQuery, _ptsz, Poll) \
  X(cuEventQuery, , Poll) \
  X(cuStreamCreate, , Manage) \
  X(cuStreamCreateWithPriority, , Manage) \
  X(cuStreamDestroy_v2, , Manage) \
  X(cuEventCreate, , Manage) \
  X(cuEventDestroy_v2, , Manage) \
  X(cuEventRecord, , Manage) X(cuEventRecord, _ptsz, Manage) \
  X(cuEventRecordWithFlags, , Manage) X(cuEventRecordWithFlags, _ptsz, Manage) \
  X(cuEventElapsedTime, , Manage) \
  X(cuEventElapsedTime_v2, , Manage) \
  X(cuGraphInstantiateWithFlags, , Manage) \
  X(cuGraphInstantiateWithParams, , Manage) X(cuGraphInstantiateWithParams, _ptsz, Manage) \
  X(cuStreamBeginCapture_v2, , BeginCapture) X(cuStreamBeginCapture_v2, _ptsz, BeginCapture) \
  X(cuStreamBeginCaptureToGraph, , BeginCapture) X(cuStreamBeginCaptureToGraph, _ptsz, BeginCapture) \
  X(cuStreamEndCapture, , EndCapture) X(cuStreamEndCapture, _ptsz, EndCapture) \
  X(cuProfilerStart, , Start) \
  X(cuProfilerStop, , Stop)

// clang-format on
