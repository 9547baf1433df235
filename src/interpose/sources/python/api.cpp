#include "interpose/sources/python/api.hpp"

#include <cerrno>

namespace kerntap::interpose::python {

bool load_api() {
  Api found;
#define KERNTAP_REQUIRE(name, ...) \
  if (!find_symbol(RTLD_DEFAULT, #name, found.name)) return false;
  KERNTAP_PYTHON_FUNCTIONS(KERNTAP_REQUIRE)
  KERNTAP_PYTHON_OBJECTS(KERNTAP_REQUIRE)
  if (!find_symbol(RTLD_DEFAULT, "PyEval_SetProfileAllThreads", found.PyEval_SetProfileAllThreads)) {
    KERNTAP_REQUIRE(_PyEval_SetProfile)
  }
#undef KERNTAP_REQUIRE
  api = found;
  return true;
}

Ref Ref::attribute(const char* name) const {
  return Ref(*this ? api.PyObject_GetAttrString(object_, name) : nullptr);
}

void Ref::set_attribute(const char* name, const Ref& value) const {
  if (*this && value && api.PyObject_SetAttrString(object_, name, value.get()) != 0) api.PyErr_Clear();
}

Ref Ref::item(const char* key) const {
  return borrow(*this ? api.PyDict_GetItemString(object_, key) : nullptr);
}

ssize_t Ref::size() const {
  const ssize_t size = *this ? api.PyList_Size(object_) : 0;
  if (size >= 0) return size;
  api.PyErr_Clear();
  return 0;
}

Ref Ref::at(ssize_t index) const { return borrow(*this ? api.PyList_GetItem(object_, index) : nullptr); }

long Ref::integer() const {
  const long value = *this ? api.PyLong_AsLong(object_) : -1;
  if (value == -1) api.PyErr_Clear();
  return value;
}

std::string_view Ref::text() const {
  ssize_t size = 0;
  const char* bytes = *this ? api.PyUnicode_AsUTF8AndSize(object_, &size) : nullptr;
  if (bytes != nullptr) return {bytes, static_cast<std::size_t>(size)};
  api.PyErr_Clear();
  return {};
}

Ref loaded_module(const char* name) { return Ref::borrow(api.PyImport_GetModuleDict()).item(name); }

Ref builtin_module(const char* name) {
  const Ref importer = loaded_module("_imp");
  const Ref specification(api.PyModule_New(name));  // any object with a `name` will do
  specification.set_attribute("name", Ref(api.PyUnicode_FromString(name)));
  Ref module = importer.attribute("create_builtin")(specification);
  return importer.attribute("exec_builtin")(module) ? std::move(module) : Ref();
}

SavedErrorState::SavedErrorState() : errno_(errno) { api.PyErr_Fetch(&type_, &value_, &traceback_); }

SavedErrorState::~SavedErrorState() {
  api.PyErr_Restore(type_, value_, traceback_);
  errno = errno_;
}

}  // namespace kerntap::interpose::python
