// A few threads at a time make a CUDA call and end. The test builds it with ThreadSanitizer.
#include <pthread.h>
#include <stdio.h>

int cudaFree(void* memory);

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void* call(void* unused) {
  pthread_mutex_lock(&lock);  // the simulated runtime is not built with the sanitizer
  cudaFree(NULL);
  pthread_mutex_unlock(&lock);
  return unused;
}

int main(void) {
  call(NULL);
  for (int round = 0; round < 50; ++round) {
    pthread_t threads[4];
    for (int index = 0; index < 4; ++index) pthread_create(&threads[index], NULL, call, NULL);
    for (int index = 0; index < 4; ++index) pthread_join(threads[index], NULL);
  }
  puts("done");
  return 0;
}
