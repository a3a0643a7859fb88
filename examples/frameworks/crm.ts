// The application's tools. They have no permission code: policy fills in site_id, and hides it from the model.
import { z } from "zod";

export interface Tool {
  name: string;
  description: string;
  schema: z.ZodObject;
  run: (args: Record<string, unknown>) => unknown;
}

let leads = [
  { id: "lead-1", site: "site-1", email: "first@example.com" },
  { id: "lead-2", site: "site-2", email: "second@example.com" },
];

export const crmTools: Tool[] = [
  {
    name: "list_leads",
    description: "List the leads of the user's site.",
    schema: z.object({}),
    run: ({ site_id }) => leads.filter((lead) => lead.site === site_id),
  },
  {
    name: "send_email",
    description: "Send an email.",
    schema: z.object({ to: z.string(), body: z.string() }),
    run: ({ to, body }) => {
      console.log(`Sent to ${to}: ${body}`);
      return "sent";
    },
  },
  {
    name: "delete_lead",
    description: "Delete a lead, with a note for the approver.",
    schema: z.object({ lead_id: z.string(), note: z.string() }),
    run: ({ site_id, lead_id }) => {
      leads = leads.filter((lead) => lead.site !== site_id || lead.id !== lead_id);
      console.log(`Deleted ${lead_id}`);
      return "deleted";
    },
  },
];
