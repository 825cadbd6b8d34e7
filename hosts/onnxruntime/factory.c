/* The library's two entry points, and the factory that makes a provider for each session. */
#include <stdlib.h>

#include "provider.h"

const OrtApi *ort;

static const char *factory_name(const OrtEpFactory *factory) {
  (void)factory;
  return PROVIDER_NAME;
}

static const char *provider_name(const OrtEp *ep) {
  (void)ep;
  return PROVIDER_NAME;
}

static const char *vendor(const OrtEpFactory *factory) {
  (void)factory;
  return "TensorKiln";
}

static uint32_t vendor_id(const OrtEpFactory *factory) {
  (void)factory;
  return 0;
}

static const char *version(const OrtEpFactory *factory) {
  (void)factory;
  return kiln_version();
}

/* Tensors are exchanged in host memory, so the device is the CPU even where engines run on a GPU. */
static OrtStatus *find_devices(OrtEpFactory *factory, const OrtHardwareDevice *const *devices, size_t count,
                               OrtEpDevice **out_devices, size_t capacity, size_t *out_count) {
  *out_count = 0;
  for (size_t i = 0; i < count && capacity; i++) {
    if (ort->HardwareDevice_Type(devices[i]) != OrtHardwareDeviceType_CPU) continue;
    OrtStatus *status = ort->GetEpApi()->CreateEpDevice(factory, devices[i], NULL, NULL, out_devices);
    *out_count = !status;
    return status;
  }
  return NULL;
}

static void release_provider(OrtEpFactory *factory, OrtEp *ep) {
  (void)factory;
  provider *p = (provider *)ep;
  if (p && p->settings) ort->ReleaseKeyValuePairs(p->settings);
  if (p && p->mistake) ort->ReleaseStatus(p->mistake);
  free(p);
}

static void check_settings(job *j, void *p) { settings_check(j, p, NULL); }

static OrtStatus *create_provider(OrtEpFactory *factory, const OrtHardwareDevice *const *devices,
                                  const OrtKeyValuePairs *const *metadata, size_t device_count,
                                  const OrtSessionOptions *options, const OrtLogger *logger, OrtEp **out_ep) {
  (void)devices, (void)metadata, (void)device_count;
  *out_ep = NULL;
  provider *p = malloc(sizeof *p);
  if (!p) return ort->CreateStatus(ORT_FAIL, "host memory is exhausted; free some");
  *p = (provider){{.ort_version_supported = API_VERSION,
                   .GetName = provider_name,
                   .GetCapability = provider_claim,
                   .Compile = provider_compile,
                   .ReleaseNodeComputeInfos = provider_release_regions},
                  logger};
  OrtStatus *status = ort->GetSessionOptionsConfigEntries(options, &p->settings);
  if (!status) status = job_run(check_settings, p);
  if (status) release_provider(factory, &p->base);
  else *out_ep = &p->base;
  return status;
}

static OrtStatus *no_allocator(OrtEpFactory *factory, const OrtMemoryInfo *memory, const OrtKeyValuePairs *options,
                               OrtAllocator **out_allocator) {
  (void)factory, (void)memory, (void)options;
  *out_allocator = NULL;
  return NULL;
}

static void release_no_allocator(OrtEpFactory *factory, OrtAllocator *allocator) { (void)factory, (void)allocator; }

static OrtStatus *no_transfer(OrtEpFactory *factory, OrtDataTransferImpl **out_transfer) {
  (void)factory;
  *out_transfer = NULL;
  return NULL;
}

static bool has_streams(const OrtEpFactory *factory) {
  (void)factory;
  return false;
}

static OrtEpFactory the_factory = {.ort_version_supported = API_VERSION,
                                   .GetName = factory_name,
                                   .GetVendor = vendor,
                                   .GetVendorId = vendor_id,
                                   .GetVersion = version,
                                   .GetSupportedDevices = find_devices,
                                   .CreateEp = create_provider,
                                   .ReleaseEp = release_provider,
                                   .CreateAllocator = no_allocator,
                                   .ReleaseAllocator = release_no_allocator,
                                   .CreateDataTransfer = no_transfer,
                                   .IsStreamAware = has_streams};

KILN_API OrtStatus *CreateEpFactories(const char *name, const OrtApiBase *base, const OrtLogger *logger,
                                      OrtEpFactory **out_factories, size_t capacity, size_t *out_count);
KILN_API OrtStatus *ReleaseEpFactory(OrtEpFactory *factory);

OrtStatus *CreateEpFactories(const char *name, const OrtApiBase *base, const OrtLogger *logger,
                             OrtEpFactory **out_factories, size_t capacity, size_t *out_count) {
  (void)name, (void)logger;
  ort = base->GetApi(API_VERSION);
  if (!ort) return base->GetApi(1)->CreateStatus(ORT_FAIL, "TensorKiln needs ONNX Runtime 1.24 or later; upgrade it");
  *out_count = capacity > 0;
  if (capacity) out_factories[0] = &the_factory;
  return NULL;
}

OrtStatus *ReleaseEpFactory(OrtEpFactory *factory) {
  (void)factory;
  return NULL;
}
