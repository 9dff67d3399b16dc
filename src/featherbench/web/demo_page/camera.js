// The camera's frames, and what to tell a user who gets none.
const PAUSE_MS = 100;
const PROBLEMS = {
  NotAllowedError:
    "The camera was refused. Allow it in this site's settings, beside the address, and try again.",
  NotFoundError: "No camera was found. Connect one and try again, or choose photos.",
  NotReadableError: "The camera did not start. Close any other program that uses it, and try again.",
};

/** Show the camera in `video`, and await `use` on its frames until `signal` aborts. */
export async function watch(video, use, signal) {
  if (!navigator.mediaDevices) {
    throw new Error("A browser gives the camera only to pages on HTTPS or localhost.");
  }
  const wanted = {video: {facingMode: "environment"}};
  const stream = await navigator.mediaDevices.getUserMedia(wanted).catch(error => {
    throw new Error(PROBLEMS[error.name] ?? `The camera did not start: ${error.message}.`);
  });
  try {
    video.srcObject = stream;
    await video.play();
    while (!signal.aborted) {
      if (!stream.active) throw new Error("The camera stopped. Check it, and start it again.");
      if (!document.hidden && video.readyState >= video.HAVE_CURRENT_DATA) {
        const frame = await createImageBitmap(video);
        await use(frame).finally(() => frame.close());
      }
      await new Promise(resume => setTimeout(resume, PAUSE_MS));
    }
  } finally {
    for (const track of stream.getTracks()) track.stop();
    video.srcObject = null;
  }
}
