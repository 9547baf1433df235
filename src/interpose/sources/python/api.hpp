// The interpreter's C functions, found by name in the running program.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <cstddef>
#include <string_view>
#include <utility>

#include "interpose/host/foreign.hpp"

namespace kerntap::interpose::python {

struct Object;
struct Thread;
struct Interpreter;

using ProfileFunction = int (*)(Object* argument, Object* frame, int what, Object* detail);

// PyMethodDef, for a function that takes a tuple of arguments.
struct Method {
  const char* name;
  Object* (*function)(Object* self, Object* arguments);
  int flags = 1;  // METH_VARARGS
  const char* documentation = nullptr;
};

#define KERNTAP_PYTHON_FUNCTIONS(X)                                        \
  X(PyCFunction_NewEx, Object*(const Method*, Object*, Object*))           \
  X(PyCapsule_New, Object*(void*, const char*, void (*)(Object*)))         \
  X(PyCode_Addr2Line, int(const Object*, int))                             \
  X(PyDict_GetItemString, Object*(Object*, const char*))                   \
  X(PyDict_New, Object*())                                                 \
  X(PyDict_Next, int(Object*, ssize_t*, Object**, Object**))               \
  X(PyErr_Clear, void())                                                   \
  X(PyErr_Fetch, void(Object**, Object**, Object**))                       \
  X(PyErr_Restore, void(Object*, Object*, Object*))                        \
  X(PyEval_RestoreThread, void(Thread*))                                   \
  X(PyEval_SaveThread, Thread*())                                          \
  X(PyEval_SetProfile, void(ProfileFunction, Object*))                     \
  X(PyFrame_GetCode, Object*(Object*))                                     \
  X(PyGILState_Check, int())                                               \
  X(PyGILState_Ensure, int())                                              \
  X(PyGILState_GetThisThreadState, Thread*())                              \
  X(PyGILState_Release, void(int))                                         \
  X(PyImport_GetModuleDict, Object*())                                     \
  X(PyInterpreterState_Get, Interpreter*())                                \
  X(PyInterpreterState_Main, Interpreter*())                               \
  X(PyInterpreterState_ThreadHead, Thread*(Interpreter*))                  \
  X(PyList_GetItem, Object*(Object*, ssize_t))                             \
  X(PyList_Size, ssize_t(Object*))                                         \
  X(PyLong_AsLong, long(Object*))                                          \
  X(PyModule_New, Object*(const char*))                                    \
  X(PyObject_CallFunctionObjArgs, Object*(Object*, ...))                   \
  X(PyObject_GenericGetAttr, Object*(Object*, Object*))                    \
  X(PyObject_GetAttrString, Object*(Object*, const char*))                 \
  X(PyObject_SetAttrString, int(Object*, const char*, Object*))            \
  X(PyRun_StringFlags, Object*(const char*, int, Object*, Object*, void*)) \
  X(PyThreadState_Next, Thread*(Thread*))                                  \
  X(PyTuple_GetItem, Object*(Object*, ssize_t))                            \
  X(PyType_GetSlot, void*(Object*, int))                                   \
  X(PyType_IsSubtype, int(const Object*, const Object*))                   \
  X(PyUnicode_AsUTF8AndSize, const char*(Object*, ssize_t*))               \
  X(PyUnicode_FromString, Object*(const char*))                            \
  X(PyUnicode_GetLength, ssize_t(const Object*))                           \
  X(PyUnicode_ReadChar, char32_t(const Object*, ssize_t))                  \
  X(PyWeakref_NewRef, Object*(Object*, Object*))                           \
  X(Py_AddPendingCall, int(int (*)(void*), void*))                         \
  X(Py_DecRef, void(Object*))                                              \
  X(Py_GetVersion, const char*())                                          \
  X(Py_IncRef, void(Object*))                                              \
  X(Py_IsInitialized, int())

#define KERNTAP_PYTHON_OBJECTS(X) \
  X(PyCFunction_Type)             \
  X(PyCell_Type)                  \
  X(PyCode_Type)                  \
  X(PyDict_Type) X(PyFunction_Type) X(PyMethod_Type) X(PyUnicode_Type) X(_Py_NoneStruct) X(_PyRuntime)

struct Api {
#define KERNTAP_FUNCTION(name, ...) std::add_pointer_t<__VA_ARGS__> name = nullptr;
  KERNTAP_PYTHON_FUNCTIONS(KERNTAP_FUNCTION)
#undef KERNTAP_FUNCTION
#define KERNTAP_OBJECT(name) Object* name = nullptr;
  KERNTAP_PYTHON_OBJECTS(KERNTAP_OBJECT)
#undef KERNTAP_OBJECT
  // One of the two exists: the first from 3.12 on, the second before.
  void (*PyEval_SetProfileAllThreads)(ProfileFunction, Object*) = nullptr;
  int (*_PyEval_SetProfile)(Thread*, ProfileFunction, Object*) = nullptr;
};
inline Api api;

// Fills `api`. False if the program has no interpreter, or one that lacks a function.
bool load_api();

inline const Object* type_of(const Object* object) { return field<const Object*>(object, sizeof(ssize_t)); }

// A function in a type object: where it lies, and how PyType_GetSlot numbers it.
struct Slot {
  int offset;
  int number;
};
constexpr Slot kDeallocate{48, 52};
constexpr Slot kBind{272, 54};  // tp_descr_get

// Puts `replacement` in front of one of a built-in type's functions. False if the slot is not where it should
// be.
template <class Function>
bool replace_slot(Object* type, Slot slot, Function* replacement, Function*& original) {
  auto& place = *reinterpret_cast<Function**>(reinterpret_cast<char*>(type) + slot.offset);
  if (place == nullptr || api.PyType_GetSlot(type, slot.number) != reinterpret_cast<void*>(place))
    return false;
  original = place;
  std::atomic_ref(place).store(replacement);
  return true;
}

// The rest needs the GIL.

// An owned reference. An operation that fails, or is given an empty reference, yields an empty one and
// leaves no exception, so a chain needs one check at its end.
class Ref {
 public:
  Ref() = default;
  explicit Ref(Object* owned) : object_(owned) {
    if (owned == nullptr) api.PyErr_Clear();
  }
  Ref(Ref&& other) noexcept : object_(other.release()) {}
  Ref& operator=(Ref&& other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  ~Ref() {
    if (object_ != nullptr) api.Py_DecRef(object_);
  }

  static Ref borrow(Object* object) {
    if (object != nullptr) api.Py_IncRef(object);
    return Ref(object);
  }

  explicit operator bool() const { return object_ != nullptr; }
  [[nodiscard]] Object* get() const { return object_; }
  Object* release() { return std::exchange(object_, nullptr); }
  [[nodiscard]] bool is_none() const { return object_ == api._Py_NoneStruct; }

  [[nodiscard]] Ref attribute(const char* name) const;
  void set_attribute(const char* name, const Ref& value) const;
  // Of a dict.
  [[nodiscard]] Ref item(const char* key) const;
  // Of a list.
  [[nodiscard]] ssize_t size() const;
  [[nodiscard]] Ref at(ssize_t index) const;
  // -1 and "" for an object of another type.
  [[nodiscard]] long integer() const;
  [[nodiscard]] std::string_view text() const;

  template <class... Refs>
  Ref operator()(const Refs&... arguments) const {
    if (!(*this && ... && arguments)) return {};
    return Ref(api.PyObject_CallFunctionObjArgs(object_, arguments.get()..., nullptr));
  }

 private:
  Object* object_ = nullptr;
};

inline Ref none() { return Ref::borrow(api._Py_NoneStruct); }
inline Ref function(const Method& method) { return Ref(api.PyCFunction_NewEx(&method, nullptr, nullptr)); }

// A module that the script has imported.
Ref loaded_module(const char* name);
// A private copy of a module that is compiled into the interpreter. `sys.modules` stays as it is.
Ref builtin_module(const char* name);

// Hides the program's pending exception and errno from what runs in its scope, and then restores them.
class SavedErrorState {
 public:
  SavedErrorState();
  ~SavedErrorState();
  SavedErrorState(const SavedErrorState&) = delete;
  SavedErrorState& operator=(const SavedErrorState&) = delete;

 private:
  int errno_;
  Object* type_ = nullptr;
  Object* value_ = nullptr;
  Object* traceback_ = nullptr;
};

}  // namespace kerntap::interpose::python
