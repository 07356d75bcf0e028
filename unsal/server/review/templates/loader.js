// Loads photos with their masks ahead of the user, and has the server compute their features for clicks.

import { getPhotoUrl, requestJson } from "./api.js";
import { loadImage } from "./dom.js";

export class Loader {
  #states = new Map(); // promises, by photo
  #pendingFeatures = [];
  #isRequestingFeatures = false;

  /** Return {revision, decision, mask_key, width, height, image, maskImage}. A prefetched state is used once. */
  takeState(photo) {
    const state = this.#states.get(photo)?.catch(() => loadState(photo)) ?? loadState(photo);
    this.#states.delete(photo);
    return state;
  }

  prefetch(current, upcoming) {
    this.#states = new Map(upcoming.map((photo) => [photo, this.#states.get(photo) ?? loadState(photo)]));
    Promise.allSettled(this.#states.values()); // an error is reported when its photo is opened
    this.#pendingFeatures = [current, ...upcoming];
    this.#requestFeatures();
  }

  /** One request at a time, so that no work queues up for photos that the user has left. */
  async #requestFeatures() {
    if (this.#isRequestingFeatures) return;
    this.#isRequestingFeatures = true;
    while (this.#pendingFeatures.length) {
      await requestJson(`photos/${this.#pendingFeatures.shift().digest}/features`, {}).catch(() => {});
    }
    this.#isRequestingFeatures = false;
  }
}

async function loadState(photo) {
  const image = loadImage(getPhotoUrl(photo, "view"));
  image.catch(() => {}); // the error of the next request names the cause
  const state = await requestJson(`photos/${photo.digest}`);
  return {
    ...state,
    maskImage: await loadImage(state.mask),
    image: await image.catch(() => Promise.reject(new Error(`${photo.name} cannot be decoded.`))),
  };
}
